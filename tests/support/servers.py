"""The stand-ins for all five wire APIs."""

import pytest
from tenacity import wait_none

from pixagent.models import retrying
from tests.support.claude_servers import AnthropicServer, BedrockServer
from tests.support.gemini_servers import GeminiServer
from tests.support.openai_servers import ChatServer, ResponsesServer

SERVERS = [ChatServer, ResponsesServer, AnthropicServer, BedrockServer, GeminiServer]


def name_of(server_cls):
    return server_cls.__name__.removesuffix("Server").lower()


def serving(*server_classes):
    """A fixture that runs its tests on each of these, and fails one whose request was rejected.

    Retries do not wait.
    """

    @pytest.fixture(params=server_classes, ids=name_of)
    def fixture(request, monkeypatch):
        monkeypatch.setattr(retrying, "_backoff", wait_none())
        with request.param() as server:
            yield server
        assert server.rejections == []

    return fixture
