"""The ready tool that runs a model's SQL."""

import json
import pickle

import pytest
import sqlalchemy

from pixagent import InvalidInput, NotFound, ToolCall, ToolError
from pixagent.search.sql_tool import sql_tool
from tests.support.helpers import execute, told

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def stock(db):
    execute(db, "CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT, price DOUBLE PRECISION)")
    execute(db, "INSERT INTO orders VALUES (1, 'tea', 2.5), (2, '100% crème', NULL), (3, 'jam', 4)")
    return db


def only(kind):
    return pytest.mark.parametrize("db", [kind], indirect=True)


@pytest.fixture
def shop(db, build):
    """An application's database, which also holds an agent that was told a secret."""
    build(["Noted."]).chat("The code is 4711", user_id="ada")
    return stock(db)


def test_an_agent_reads_the_schema_corrects_itself_and_gets_rows(build, shop, mode):
    queries = ["SELECT name FROM orders", "SELECT item, price FROM orders WHERE item LIKE '%e%' ORDER BY id;"]
    script = [*(ToolCall("query_database", {"query": query}) for query in queries), "Two."]
    agent = build(script, name="clerk", tools=[sql_tool(shop, description="Prices are in euros.")])
    assert mode(agent, "What has an e?").text == "Two."

    first, second, third = agent.model.requests
    description = first.tools[0].description
    assert "euros" in description
    assert "orders (id integer" in description.lower()
    assert "pixagent" not in description
    assert "support_memory" not in description
    assert told(second)[0].is_error
    assert "name" in told(second)[0].text
    rows = [["tea", 2.5], ["100% crème", None]]
    assert json.loads(told(third)[0].text) == {"columns": ["item", "price"], "rows": rows}


def test_the_database_gets_nothing_of_ours_even_from_a_pickled_tool(empty_db):
    engine = sqlalchemy.create_engine(stock(empty_db))
    for tool in (sql_tool(empty_db), sql_tool(engine), pickle.loads(pickle.dumps(sql_tool(empty_db)))):
        assert tool("SELECT count(*) FROM orders; -- all of them")["rows"] == [[3]]
        with pytest.raises(ToolError):
            tool("DELETE FROM orders")
    assert sqlalchemy.inspect(engine).get_table_names() == ["orders"]
    with engine.begin() as connection:  # the application's own connection is as it was
        assert connection.exec_driver_sql("DELETE FROM orders").rowcount == 3
    engine.dispose()


def test_nothing_changes(shop, tmp_path):
    tool = sql_tool(shop, include_agent_tables=True)
    for query in (
        "DELETE FROM orders",
        "UPDATE orders SET price = 0 RETURNING id",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "SELECT 1; DELETE FROM orders",
        "SELECT 1; COMMIT; DELETE FROM orders",
        "SELECT * INTO copied FROM orders",
        "CREATE TEMP TABLE copied AS SELECT * FROM orders",
        "DROP TABLE orders",
        "PRAGMA query_only = OFF",
        "SET statement_timeout = 0",
        f"VACUUM INTO '{tmp_path}/copy.db'",
        f"ATTACH '{tmp_path}/copy.db' AS other",
        "BEGIN",
        " ",
    ):
        with pytest.raises(ToolError):
            tool(query)
    assert tool("SELECT count(*), sum(price) FROM orders")["rows"] == [[3, 6.5]]
    assert not (tmp_path / "copy.db").exists()


def test_agents_tables_are_hidden_unless_asked_for(shop):
    execute(shop, "CREATE VIEW mine AS SELECT content FROM support_memory")
    closed, opened = sql_tool(shop), sql_tool(shop, include_agent_tables=True)
    for query in (
        "SELECT * FROM support_memory",
        "SELECT count(*) FROM PIXAGENT_MEMORY",
        'SELECT user_message FROM "pixagent_base_turns"',
        "SELECT * FROM mine",
        "SELECT (SELECT max(user_message) FROM support_agent) FROM orders",
        "WITH orders AS (SELECT * FROM pixagent_turns) SELECT * FROM orders",
        "SELECT 1 FROM (SELECT 'ada' AS user_id) guess NATURAL JOIN pixagent_base_conversations",
    ):
        with pytest.raises(ToolError, match="may not read"):
            closed(query)
        assert opened(query)["rows"]
    assert "support_memory" in opened.spec.description
    assert "pixagent_base" not in opened.spec.description


def test_an_agent_made_later_is_hidden_too(shop, build):
    tool = sql_tool(shop)
    assert tool("SELECT 1")["rows"] == [[1]]
    build(name="late")
    with pytest.raises(ToolError, match="may not read"):
        tool("SELECT * FROM late_config")


@only("postgres")
def test_postgres_has_no_side_door(shop):
    execute(shop, "CREATE FUNCTION peek() RETURNS text LANGUAGE sql AS 'SELECT content FROM support_memory'")
    execute(shop, "ANALYZE")
    toast = "SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = 'pixagent_base_turns'"
    tool = sql_tool(shop)
    for query in (
        "SELECT query_to_xml('SELECT * FROM support_memory', true, true, '')::text::int",
        "SELECT 1 FROM orders WHERE id = TABLE_TO_XML/**/('support_memory', true, true, '')::text::int",
        "SELECT U&\"query_to_xm\\006c\"('SELECT * FROM support_memory', true, true, '')::text::int",
        "SELECT * FROM ts_stat('SELECT to_tsvector(content) FROM support_memory')",
        "SELECT peek()",
        "SELECT histogram_bounds FROM pg_stats",
        "SELECT query FROM pg_stat_activity",
        f"SELECT * FROM {execute(shop, toast)[0][0]}",
        "SELECT * FROM pg_shadow",
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT pg_advisory_lock(1)",
        "SELECT set_config('statement_timeout', '0', false)",
    ):
        with pytest.raises(ToolError) as refusal:
            tool(query)
        assert "4711" not in str(refusal.value)
        assert "may not" in str(refusal.value) or "plainly" in str(refusal.value)


@only("postgres")
def test_ordinary_postgres_queries_pass(shop):
    execute(shop, "CREATE SCHEMA sales; CREATE TABLE sales.notes (body text, system text)")
    execute(
        shop, "INSERT INTO sales.notes SELECT string_agg(md5(i::text), '') FROM generate_series(1, 400) i"
    )
    tool = sql_tool(shop)
    assert "sales.notes (body text" in tool.spec.description
    assert len(tool("SELECT body, system FROM sales.notes ORDER BY random()")["rows"][0][0]) == 12_800
    typed = "SELECT 1.50::numeric, 'infinity'::date, '{\"a\": 1}'::jsonb, true, '\\x00ff'::bytea, 1 a, 2 a"
    assert tool(typed)["rows"] == [["1.50", "infinity", '{"a": 1}', True, "\\x00ff", 1, 2]]
    assert len(tool("SELECT * FROM information_schema.columns WHERE table_name = 'orders'")["rows"]) == 3


@only("sqlite")
def test_ordinary_sqlite_queries_pass(shop):
    execute(shop, "CREATE VIRTUAL TABLE notes USING fts5(body)")
    execute(shop, "INSERT INTO notes VALUES ('green tea')")
    execute(shop, "CREATE VIEW broken AS SELECT * FROM gone")
    tool = sql_tool(shop)
    assert tool("SELECT body FROM notes('tea')")["rows"] == [["green tea"]]
    assert tool("SELECT value, x'00ff' FROM json_each('[7]')")["rows"] == [[7, "\\x00ff"]]
    assert len(tool("PRAGMA table_info(orders)")["rows"]) == 3


def test_limits(db):
    tool = sql_tool(stock(db), max_rows=3, max_characters=100)
    assert "note" not in tool("SELECT id FROM orders")
    many = tool(f"{ENDLESS} SELECT i FROM n")
    assert (many["rows"], "more rows" in many["note"]) == ([[1], [2], [3]], True)
    assert len(tool(f"SELECT '{'x' * 40}' FROM orders")["rows"]) == 2
    wide = tool(f"SELECT id, '{'x' * 5000}' FROM orders ORDER BY id")
    assert (wide["rows"], "cut" in wide["note"]) == ([[1, f"{'x' * 50}[cut]"]], True)

    hurried = sql_tool(db, timeout=0.2)
    with pytest.raises(ToolError, match=r"stopped after 0\.2 s"):
        hurried(f"{ENDLESS} SELECT count(*) FROM n")


def test_a_large_schema_is_cut(tmp_path):
    db = f"sqlite:///{tmp_path / 'wide.db'}"
    for number in range(12):
        execute(db, f"CREATE TABLE t{number:02} ({', '.join(f'column_{i} TEXT' for i in range(200))})")
    description = sql_tool(db).spec.description
    assert len(description) < 21_000
    assert description.endswith("t10, t11")


def test_bad_arguments(tmp_path):
    with pytest.raises(NotFound, match="no database"):
        sql_tool(tmp_path / "typo.db")
    assert not (tmp_path / "typo.db").exists()
    with pytest.raises(InvalidInput, match="needs the database"):
        sql_tool(None)
    with pytest.raises(InvalidInput, match="timeout"):
        sql_tool(tmp_path / "typo.db", timeout=0)
