"""The stand-ins for all five wire APIs, and fixtures that keep a test on them short."""

import os
import ssl
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest
from botocore.loaders import JSONFileLoader
from tenacity import wait_none

from pixagent import Agent, sql
from pixagent.models import retrying
from pixagent.store.location import connect
from tests.support.claude_servers import AnthropicServer, BedrockServer
from tests.support.gemini_servers import GeminiServer
from tests.support.openai_servers import ChatServer, ResponsesServer

SERVERS = [ChatServer, ResponsesServer, AnthropicServer, BedrockServer, GeminiServer]


def name_of(server_cls):
    return server_cls.__name__.removesuffix("Server").lower()


def agent_on(server, **options):
    return Agent("support", **{"model": server.model(), **options})


def model_calls():
    return sql("SELECT * FROM pixagent_model_calls ORDER BY timestamp")


def serving(*server_classes):
    """A fixture that runs its tests on each of these."""

    @pytest.fixture(params=server_classes, ids=name_of)
    def fixture(request):
        with running(request.param) as [server]:
            yield server

    return fixture


def serving_all():
    """A fixture of all five at once, by name."""

    @pytest.fixture
    def fixture():
        with running(*SERVERS) as servers:
            yield dict(zip(map(name_of, SERVERS), servers, strict=True))

    return fixture


def thinned(functions):
    """A fixture over these, of which all but the first and the last run only with the slow tests."""
    first, *between, last = functions
    slow = [pytest.param(function, marks=pytest.mark.slow) for function in between]

    @pytest.fixture(params=[first, *slow, last], ids=lambda function: function.__name__)
    def fixture(request):
        return request.param

    return fixture


@contextmanager
def running(*server_classes):
    """Fails if a server rejected a request. Retries do not wait, and what makes a first turn slow is cut
    short: migrating, loading certificates that plain HTTP does not need, and reading boto3's files."""
    Path("agents.db").write_bytes(_migrated())
    with (
        patch.dict(os.environ, PIXAGENT_DB="sqlite:///agents.db"),
        patch.object(retrying, "_backoff", wait_none()),
        patch.object(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None),
        patch.object(JSONFileLoader, "load_file", lambda _, path: _load_file(path)),
        ExitStack() as stack,
    ):
        servers = [stack.enter_context(server_cls()) for server_cls in server_classes]
        yield servers
    assert [message for server in servers for message in server.rejections] == []


_load_file = cache(JSONFileLoader().load_file)


@cache
def _migrated():
    with tempfile.TemporaryDirectory() as directory:
        connect(path := Path(directory, "agents.db")).engine.dispose()
        return path.read_bytes()
