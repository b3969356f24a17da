"""Where the data goes: paths, URLs and engines, the migration, and databases that cannot be used."""

import gc
import os
import sqlite3
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import event

from pixagent import Agent, InvalidInput, MockModel, NotFound, StoreError, get_table, sql
from pixagent.store import migrate, schema
from pixagent.store.partial_indexes import metadata
from tests.support.helpers import LOOKUP, column, dump, execute, order_status, python


def talk(db=None, **options):
    agent = Agent("support", model=MockModel([LOOKUP, "Shipped."]), tools=[order_status], db=db, **options)
    agent.tool_call("Where?")
    return agent


def engine_on(db, **options):
    return sqlalchemy.create_engine(db, **{"poolclass": sqlalchemy.NullPool} | options)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_the_default_database_is_private_and_ignored_by_git(tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    agent = talk()
    home = tmp_path / ".pixagent"
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (home, *home.glob("agents.db*"))}
    assert modes == {".pixagent": 0o700, "agents.db": 0o600, "agents.db-wal": 0o600, "agents.db-shm": 0o600}
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""
    assert get_table("support.memory").count() == agent.memory.count() == 2
    assert sql("PRAGMA journal_mode")["journal_mode"] == ["wal"]


def test_db_outranks_the_variable_which_outranks_the_default(monkeypatch, tmp_path):
    monkeypatch.setenv("PIXAGENT_DB", "variable.db")
    talk(), talk(), talk("given.db")
    assert (len(sql("SELECT * FROM support_agent")), get_table("support.agent", "given.db").count()) == (2, 1)
    assert not (tmp_path / ".pixagent").exists()


@pytest.mark.parametrize("name", ["new/folder/a.db", "é 100% #1?.db", "~/a.db"])
def test_paths(name, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    talk(name), talk(Path(name))
    with closing(sqlite3.connect(tmp_path / name.removeprefix("~/"))) as connection:
        assert connection.execute("SELECT count(*) FROM support_agent").fetchall() == [(2,)]


def test_an_agent_stays_with_its_file_when_the_directory_changes(monkeypatch, tmp_path):
    agent = Agent("support", model=MockModel(["Hi."]))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    agent.chat("Hello")
    assert get_table("support.memory", tmp_path / ".pixagent/agents.db").count() == 2


@pytest.mark.skipif(os.name == "nt", reason="Windows does not delete open files")
def test_a_deleted_file_is_a_fresh_start(tmp_path):
    former = talk("a.db")
    for path in tmp_path.glob("a.db*"):
        path.unlink()
    assert talk("a.db").agent.count() == 1
    assert former.name == "support"


def test_memory_is_one_database_for_the_life_of_the_process(tmp_path):
    talk(":memory:", reset=True)
    gc.collect()
    assert talk("sqlite://").agent.count() == get_table("support.agent", ":memory:").count() == 2
    assert list(tmp_path.iterdir()) == []


def test_reading_makes_no_database(tmp_path):
    for read in (lambda: get_table("support.memory"), lambda: sql("SELECT 1"), lambda: Agent.load("support")):
        with pytest.raises(NotFound, match="no database at"):
            read()
    assert list(tmp_path.iterdir()) == []


def test_an_applications_own_database(empty_db):
    db = empty_db
    execute(db, "CREATE TABLE alembic_version (version_num text)")
    execute(db, "INSERT INTO alembic_version VALUES ('theirs')")
    execute(db, "CREATE TABLE turns (order_id text)")
    execute(db, "INSERT INTO turns VALUES ('Where?')")
    with pytest.raises(NotFound, match="holds no agents"):
        sql("SELECT 1", db=db)
    talk(db)
    execute(db, "CREATE VIEW report AS SELECT role FROM support_memory JOIN turns ON content = order_id")
    talk(db, reset=True)

    assert sql("SELECT * FROM report, alembic_version", db=db) == [{"role": "user", "version_num": "theirs"}]
    inspector = sqlalchemy.inspect(engine_on(db))
    names = [*inspector.get_table_names(), *inspector.get_view_names()]
    others = [name for name in names if not name.startswith(("pixagent_", "support_"))]
    assert sorted(others) == ["alembic_version", "report", "turns"]


def test_an_object_with_one_of_our_names_is_left_alone(empty_db):
    execute(empty_db, "CREATE VIEW pixagent_turns AS SELECT 1 AS mine")
    with pytest.raises(StoreError, match="pixagent_turns, which pixagent did not make"):
        talk(empty_db)
    assert (execute(empty_db, "SELECT mine FROM pixagent_turns"), dump(empty_db)) == ([(1,)], "")


ONE = {"poolclass": sqlalchemy.QueuePool, "pool_size": 1, "max_overflow": 0, "pool_timeout": 5}


@pytest.mark.parametrize(
    "options",
    [{}, ONE, ONE | {"isolation_level": "AUTOCOMMIT"}, ONE | {"isolation_level": "SERIALIZABLE"}],
    ids=["no pool", "one connection", "autocommit", "serializable"],
)
def test_an_applications_engine(empty_db, options, mode):
    engine = engine_on(empty_db, **options)
    agent = talk(engine)
    agent.model.script.append("Yes.")
    mode(agent, "Sure?")
    assert (
        len(sql("SELECT * FROM support_memory", db=engine))
        == get_table("support.memory", empty_db).count()
        == 4
    )
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE still_writable (a int)")
    engine.dispose()


def test_a_sqlite_engine_that_begins_and_checks_keys_itself():
    engine = engine_on("sqlite:///app.db", **ONE)

    @event.listens_for(engine, "connect")
    def prepare(connection, _):
        connection.isolation_level = None
        connection.execute("PRAGMA foreign_keys = ON")

    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    talk(engine)
    assert talk(engine, reset=True).memory.count() == len(sql("SELECT * FROM support_memory", db=engine)) == 2


def test_a_postgres_schema_of_its_own(cluster):
    with cluster.database(migrated=False) as db:
        execute(db, "CREATE SCHEMA agents")
        talk(f"{db.replace('postgresql', 'postgres', 1)}?options=-csearch_path%3Dagents")
        assert (len(execute(db, "SELECT * FROM agents.support_memory")), dump(db)) == (2, "")


@pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")
def test_the_migration_equals_the_declared_schema(empty_db):
    talk(empty_db)
    options = {"version_table": schema.VERSION_TABLE, "compare_server_default": True}
    options["include_name"] = schema.is_declared
    with engine_on(empty_db).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
    assert ScriptDirectory(str(migrate.HISTORY)).get_heads() == [schema.REVISION]


def test_and_so_do_the_details_that_alembic_does_not_compare():
    def definitions(db):
        rows = execute(db, "SELECT name, sql FROM sqlite_master WHERE type <> 'view' AND sql IS NOT NULL")
        return {name: sorted(line.strip(", \t") for line in text.splitlines()) for name, text in rows}

    talk("migrated.db")
    metadata.create_all(engine_on("sqlite:///declared.db"))
    migrated, declared = definitions("sqlite:///migrated.db"), definitions("sqlite:///declared.db")
    assert {name: migrated.get(name) for name in declared} == declared


@pytest.mark.slow
def test_a_current_database_needs_no_heavy_import(db):
    talk(db)
    code = """
        import sys
        from pixagent import Agent, MockModel
        Agent("other", model=MockModel(["Hi."]), db=sys.argv[1]).chat("Hello")
        print(*sys.modules.keys() & {"alembic", "openai", "anthropic", "boto3", "pandas", "numpy", "rich"})
    """
    assert python(code, db) == ""


def test_a_newer_format_is_refused_untouched(empty_db):
    execute(empty_db, f"CREATE TABLE {schema.VERSION_TABLE} (version_num text)")
    execute(empty_db, f"INSERT INTO {schema.VERSION_TABLE} VALUES ('9999')")
    for use in (lambda: talk(empty_db, reset=True), lambda: sql("SELECT 1", db=empty_db)):
        with pytest.raises(StoreError, match=r"format 9999.*Upgrade pixagent"):
            use()
    assert dump(empty_db) == "('9999',)"


def test_a_file_that_is_not_a_database(tmp_path):
    content = b"name,city\nAda,London\n"
    (path := tmp_path / "people.csv").write_bytes(content)
    with pytest.raises(StoreError, match=r"people\.csv.* not a database"):
        talk(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])


@pytest.mark.parametrize(
    ("db", "error", "cause"),
    [
        (".", StoreError, "is a directory"),
        ("file/a.db", StoreError, "Cannot open"),
        (7, InvalidInput, "URL, a path or"),
        ("mysql://127.0.0.1/a", InvalidInput, "not on mysql"),
        ("://", InvalidInput, "not a valid URL"),
        ("postgresql:/a:hunter22@127.0.0.1/a", InvalidInput, "not a valid URL"),
        ("sqlite:a.db", InvalidInput, "not a valid URL"),
        ("host=127.0.0.1 password=hunter22", InvalidInput, "libpq"),
        (engine_on("sqlite://"), InvalidInput, ":memory:"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_place_that_cannot_be_a_database(tmp_path, db, error, cause):
    (tmp_path / "file").touch()
    with pytest.raises(error, match=cause) as caught:
        talk(db)
    assert "hunter22" not in str(caught.value)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_read_only_database_can_be_read_and_says_why_not_written(db):
    talk(db)
    before = dump(db)
    if db.startswith("sqlite"):
        read_only = db.replace("///", "///file:") + "?mode=ro&uri=true"
    else:
        read_only = f"{db}?options=-cdefault_transaction_read_only%3Don"
    agent = Agent.load("support", read_only, model=MockModel(["Hi."]))
    with pytest.raises(StoreError, match=r"read-?only"):
        agent.chat("Hello")
    assert agent.memory.count() == len(sql("SELECT * FROM support_memory", db=read_only)) == 2
    assert (agent.model.requests, dump(db)) == ([], before)


def test_a_full_disk_fails_the_turn_and_loses_nothing():
    engine = engine_on("sqlite:///a.db", **ONE)
    agent = talk(engine)
    agent.model.script.extend(["Long. " * 100_000, "Room again."])

    def allow(pages):
        with engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA max_page_count = {pages}").all()

    allow(sql("PRAGMA page_count", db=engine)["page_count"][0] + 5)
    for message in ("Say a lot.", "Long. " * 100_000):
        with pytest.raises(StoreError, match="disk is full"):
            agent.chat(message, turn_id=message[:3])
    allow(1_000_000)
    assert agent.chat("And now?") == "Room again."
    assert column(agent.memory, "content") == ["Where?", "Shipped.", "And now?", "Room again."]
    assert [status == "completed" for status in column(agent.agent, "status")] == [True, False, True]
