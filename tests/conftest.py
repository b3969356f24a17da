import os
import signal
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from pixagent import Agent, MockModel
from tests.support.helpers import execute
from tests.support.modes import MODES
from tests.support.openai_servers import ChatServer, ResponsesServer
from tests.support.postgres import Cluster, find_binaries

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=HealthCheck,
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and several tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

_PROVIDER_VARIABLES = ("OPENAI_", "AZURE_", "ANTHROPIC_", "AWS_", "GOOGLE_", "GEMINI_", "OLLAMA_")


_QUICK_IN_FULL = ("test_chat", "test_tables", "test_upgrade")


def pytest_itemcollected(item):
    """Most files are quick on SQLite only, and each of their tests in one calling mode. The rest is slow."""
    given = getattr(getattr(item, "callspec", None), "params", {})
    mode = list(MODES)[zlib.crc32(item.originalname.encode()) % len(MODES)]
    is_sampled = given.get("db", "sqlite") == "sqlite" and given.get("mode") not in MODES.keys() - {mode}
    if not is_sampled and item.path.stem not in _QUICK_IN_FULL and not item.get_closest_marker("live"):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch, tmp_path):
    """No test but a live one can reach a real key, a real provider or the user's own database."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PIXAGENT_DB", raising=False)
    if not request.node.get_closest_marker("live"):
        for name in [name for name in os.environ if name.startswith(_PROVIDER_VARIABLES)]:
            monkeypatch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session")
def postgres_binaries():
    return find_binaries() or skip_unless_required(
        "PostgreSQL's initdb was not found; install the server, or set PG_BIN to its bin directory"
    )


@pytest.fixture(scope="session")
def cluster(postgres_binaries):
    with Cluster(postgres_binaries) as running:
        yield running


@pytest.fixture(scope="session")
def pgvector_cluster():
    if not (binaries := os.environ.get("PGVECTOR_BIN")):
        skip_unless_required("set PGVECTOR_BIN to the bin directory of a PostgreSQL that has pgvector")
    with Cluster(Path(binaries)) as running:
        yield running


def skip_unless_required(reason):
    (pytest.fail if os.environ.get("PIXAGENT_REQUIRE_POSTGRES") else pytest.skip)(reason)


def _database(request, tmp_path, migrated):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'agents.db'}"
    elif request.param == "pgvector":
        with request.getfixturevalue("pgvector_cluster").database(migrated) as url:
            execute(url, "CREATE EXTENSION vector")
            yield url
    else:
        with request.getfixturevalue("cluster").database(migrated) as url:
            yield url


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    """The URL of a database with no agents. A test that takes it runs on both kinds."""
    yield from _database(request, tmp_path, migrated=True)


@pytest.fixture(params=["sqlite", "postgres"])
def empty_db(request, tmp_path):
    """The same, without even our tables."""
    yield from _database(request, tmp_path, migrated=False)


@pytest.fixture
def build(db):
    """Builds the agent "support" on `db`, with a MockModel that plays `script`."""

    def build(script=(), name="support", **options):
        return Agent(name, **{"model": MockModel(script), "db": db, **options})

    return build


@pytest.fixture(params=MODES)
def mode(request):
    """`mode(agent, task, **options)` gives the RunResult, by each of the four ways to run."""
    return MODES[request.param]


@pytest.fixture(params=[ChatServer, ResponsesServer], ids=["chat", "responses"])
def openai_server(request):
    with request.param() as server:
        yield server
