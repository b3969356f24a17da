"""The views, `get_table` and `sql`."""

import re
from datetime import UTC, datetime, timedelta, timezone

import pytest
import sqlalchemy

from pixagent import (
    Agent,
    InvalidInput,
    MockModel,
    NotFound,
    Price,
    ProviderError,
    StoreError,
    Usage,
    get_table,
    sql,
)
from pixagent.messages import Reply, Text
from tests.support.helpers import LOOKUP, ROOT, column, dump, execute, order_status

COLUMNS = {
    "memory": "conversation_id user_id seq turn_id role content",
    "agent": "turn_id conversation_id user_id parent_turn_id status user_message agent_response system_prompt"
    " model model_kwargs max_tokens n_latest config_version input_tokens output_tokens cached_tokens cost_usd"
    " duration_ms stop_reason error metadata",
    "tools": "turn_id conversation_id user_id step call_id tool_name arguments tool_output status error"
    " duration_ms tool_prompt tool_answer",
    "config": "version is_current model system_prompt tools settings",
}
SHARED = {"memory": "memory", "agent": "turns", "tools": "tools", "config": "config"}


@pytest.fixture
def agent(db):
    """Ada's turn with a tool, Bob's that fails, and Bob's that passes; and another agent's turn."""
    script = [
        Reply((LOOKUP,), usage=Usage(100, 10, 50)),
        Reply((Text("Shipped."),), usage=Usage(200, 20, 100)),
        ProviderError("Down."),
        "Hi: 100%.",
    ]
    agent = Agent("support", "Help.", MockModel(script, price=Price(10, 100, 1)), tools=[order_status], db=db)
    agent.tool_call("Where?", conversation_id="z", user_id="ada", turn_id="t3", metadata={"via": "web"})
    with pytest.raises(ProviderError):
        agent.chat("Hello?", conversation_id="a", user_id="bob", turn_id="t2")
    agent.chat("Anyone?", conversation_id="a", user_id="bob", turn_id="t1")
    Agent("sales", model=MockModel(["Buy."]), db=db).chat("Sell.")
    return agent


def test_every_view_has_its_columns(agent, db):
    for kind, names in COLUMNS.items():
        expected = ["timestamp", *names.split()]
        assert get_table(f"support.{kind}", db).collect().columns == expected
        assert sql(f"SELECT * FROM support_{kind}", db=db).columns == expected
        assert sql(f"SELECT * FROM pixagent_{SHARED[kind]}", db=db).columns == ["agent", *expected]
    assert set(sql("SELECT agent FROM pixagent_memory", db=db)["agent"]) == {"support", "sales"}


def test_the_reference_lists_every_column(agent, db):
    sections = re.split(r"^### ", (ROOT / "docs/tables.md").read_text(encoding="utf-8"), flags=re.MULTILINE)
    for view in (*SHARED.values(), "model_calls", "conversations", "summaries"):
        [section] = [text for text in sections[1:] if f"pixagent_{view}" in text.partition("\n")[0]]
        cells = re.findall(r"^\| (`.*?) \|", section.partition("\n## ")[0], re.MULTILINE)
        listed = re.findall(r"`(\w+)`", " ".join(cells))
        assert ["agent", *listed] == sql(f"SELECT * FROM pixagent_{view}", db=db).columns


def test_the_rows_of_turns(agent):
    done, failed, _ = agent.agent
    assert done | {"timestamp": None, "duration_ms": None} == {
        "timestamp": None,
        "turn_id": "t3",
        "conversation_id": "z",
        "user_id": "ada",
        "parent_turn_id": None,
        "status": "completed",
        "user_message": "Where?",
        "agent_response": "Shipped.",
        "system_prompt": "Help.",
        "model": "mock/model",
        "model_kwargs": {},
        "max_tokens": None,
        "n_latest": 10,
        "config_version": 1,
        "input_tokens": 300,
        "output_tokens": 30,
        "cached_tokens": 150,
        "cost_usd": pytest.approx((150 * 10 + 150 * 1 + 30 * 100) / 1e6),
        "duration_ms": None,
        "stop_reason": "stop",
        "error": None,
        "metadata": {"via": "web"},
    }
    assert (failed["status"], failed["agent_response"], failed["error"]) == (
        "failed",
        None,
        "ProviderError: Down.",
    )
    assert min(done["duration_ms"], failed["duration_ms"]) > 0
    assert done["timestamp"].utcoffset() == timedelta(0)


def test_the_rows_of_model_calls_conversations_and_configs(agent, db):
    calls = "SELECT turn_id, step, purpose, stop_reason, error, reply FROM pixagent_model_calls"
    assert execute(db, f"{calls} WHERE agent = 'support' ORDER BY turn_id DESC, seq") == [
        ("t3", 1, "answer", "tool_calls", None, ""),
        ("t3", 2, "answer", "stop", None, "Shipped."),
        ("t2", 1, "answer", None, "Down.", ""),
        ("t1", 1, "answer", "stop", None, "Hi: 100%."),
    ]
    threads = "SELECT agent, conversation_id, user_id, turn_count FROM pixagent_conversations"
    assert execute(db, f"{threads} ORDER BY last_activity") == [
        ("support", "z", "ada", 1),
        ("support", "a", "bob", 1),
        ("sales", "default", None, 1),
    ]
    [config] = get_table("support.config", db)
    assert (config["is_current"], config["system_prompt"], config["settings"]["max_steps"]) == (
        True,
        "Help.",
        20,
    )
    assert config["tools"][0]["parameters"]["required"] == ["order_id"]


def test_rows_come_in_the_order_of_events(agent, db):
    expected = ["Where?", "Shipped.", "Anyone?", "Hi: 100%."]
    assert (
        column(agent.memory, "content") == sql("SELECT * FROM support_memory", db=db)["content"] == expected
    )
    assert (
        column(agent.agent, "turn_id")
        == sql("SELECT * FROM support_agent", db=db)["turn_id"]
        == ["t3", "t2", "t1"]
    )


def test_queries_on_a_table(agent):
    memory, turns = agent.memory, agent.agent
    asked = memory.where(memory.role == "user")
    assert asked.select(memory.seq, "content").collect() == [
        {"seq": 1, "content": "Where?"},
        {"seq": 1, "content": "Anyone?"},
    ]
    assert asked.select(size=sqlalchemy.func.length(memory.content)).collect()["size"] == [6, 7]
    assert column(memory.order_by(memory.timestamp, asc=False).limit(2), "content") == [
        "Hi: 100%.",
        "Anyone?",
    ]
    assert column(memory.order_by("user_id", asc=False).order_by(memory.seq.desc()), "seq") == [2, 1, 2, 1]
    assert (memory.count(), asked.count(), memory.limit(3).count(), memory.limit(0).count()) == (4, 2, 3, 0)
    assert (memory.head(1)["seq"], memory.limit(2, offset=1).head()["seq"]) == ([1], [2, 1])
    assert column(memory.limit(None, offset=3), "content") == ["Hi: 100%."]
    assert (
        memory.where(memory.content.contains("%", autoescape=True) | (memory.user_id == "ada")).count() == 3
    )
    assert column(turns.order_by(turns.cost_usd), "turn_id") == ["t1", "t3", "t2"]
    assert column(turns.order_by(turns.cost_usd, asc=False), "turn_id") == ["t3", "t1", "t2"]
    assert column(turns.where(turns.metadata["via"].as_string() == "web"), "turn_id") == ["t3"]
    assert turns.where(turns.metadata.is_(None), turns.status.in_(["failed"])).count() == 1
    assert list(turns.select("turn_id", "cost_usd").collect().to_pandas().columns) == ["turn_id", "cost_usd"]


def test_times_compare_in_any_zone(agent, db):
    second = agent.agent.collect()[1]["timestamp"]
    for moment in (second, second.astimezone(timezone(timedelta(hours=-9))), second.replace(tzinfo=None)):
        assert column(agent.agent.where(agent.agent.timestamp > moment), "turn_id") == ["t1"]
        assert len(sql("SELECT 1 FROM support_agent WHERE timestamp >= :at", {"at": moment}, db)) == 2
    [day] = sql("SELECT date(timestamp) AS day FROM support_agent WHERE turn_id = 't2'", db=db)["day"]
    assert str(day) == str(second.astimezone(UTC).date())
    assert (
        agent.agent.where(agent.agent.timestamp > datetime.now(UTC).date() - timedelta(days=1)).count() == 3
    )


def test_mistakes_in_a_query_are_named(agent, db):
    with pytest.raises(AttributeError, match=r"no column 'text'\. The columns: timestamp, "):
        agent.memory.select("text")
    for mistake, cause in [
        (lambda: get_table("support", db), "NAME.memory"),
        (lambda: get_table("support.turns", db), "NAME.agent"),
        (lambda: agent.memory.where("role = 'user'"), "table.role"),
        (lambda: agent.memory.limit(-1), "negative"),
        (lambda: sql("SELECT :a, :b", {"a": 1}, db), ":b"),
        (lambda: sql("SELECT ?", [1], db), "must be a dict"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            mistake()
    with pytest.raises(NotFound, match="sales, support"):
        get_table("Support.memory", db)
    with pytest.raises(StoreError, match="nowhere"):
        sql("SELECT * FROM nowhere", db=db)


def test_parameters_are_values_and_quoted_text_is_left_alone(agent, db):
    query = """SELECT seq AS "a :b", ':c %s' AS quoted FROM support_memory -- it's :d
        WHERE content LIKE '%: 100%' /* :e */ AND user_id=:user AND :user <> :other LIMIT :n;"""
    assert sql(query, {"user": "bob", "other": "", "n": 5, "unused": 1}, db) == [
        {"a :b": 2, "quoted": ":c %s"}
    ]
    assert sql(query, {"user": "x' OR '1'='1", "other": "", "n": 5}, db) == []
    assert sql("SELECT ':a %s ?' AS text", db=db)["text"] == [":a %s ?"]
    if db.startswith("postgres"):
        assert sql("SELECT :number::int + 1 AS n", {"number": "1"}, db)["n"] == [2]


def test_sql_cannot_write(agent, db, tmp_path):
    execute(db, "CREATE TABLE notes (text text)")
    before = dump(db)
    for statement in [
        "DELETE FROM pixagent_base_spans",
        "INSERT INTO notes VALUES ('a')",
        "WITH new AS (SELECT 'a') INSERT INTO notes SELECT * FROM new RETURNING text",
        "DROP VIEW support_memory",
        "CREATE TEMP TABLE scratch (a int)",
        "SELECT 1; DELETE FROM pixagent_base_spans",
        "COMMIT; DELETE FROM pixagent_base_spans",
        "PRAGMA query_only = OFF",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
    ]:
        with pytest.raises(StoreError):
            sql(statement, db=db)
    assert (dump(db), execute(db, "SELECT * FROM notes")) == (before, [])
    assert not (tmp_path / "other.db").exists()
    agent.model.script.append("Still here.")
    assert agent.chat("And now?") == "Still here."
