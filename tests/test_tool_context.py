"""What a tool knows of its turn, and the transaction that it shares with its log row."""

import asyncio
import threading

import pytest
import sqlalchemy
from sqlalchemy import text
from sqlalchemy.orm import Session

from pixagent import InvalidInput, ToolCall, ToolContext, tool
from tests.support.explained import explaining
from tests.support.helpers import column, eventually, execute, told

BOOK = ToolCall("book")


@pytest.fixture
def build(build, db):
    execute(db, "CREATE TABLE bookings (seat INTEGER PRIMARY KEY)")
    yield from explaining(build)


def seats(db):
    return [seat for (seat,) in execute(db, "SELECT seat FROM bookings ORDER BY seat")]


def take(context, seat):
    with context.transaction() as connection:
        connection.execute(text("INSERT INTO bookings VALUES (:seat)"), {"seat": seat})
    return connection


def test_the_context_is_hidden_from_the_model_and_names_the_call(build, mode):
    seen = []

    def note(word: str, context: ToolContext):
        seen.append(context)

    calls = [ToolCall("note", {"word": "x"}, key) for key in "ab"]
    agent = build(
        [calls, ToolCall("note", {"word": "x", "context": {"user_id": "bob"}}), "Done."], tools=[note]
    )
    mode(agent, "Go.", conversation_id="c", user_id="ada", turn_id="t")
    assert list(agent.model.requests[0].tools[0].parameters["properties"]) == ["word"]
    assert {(c.agent, c.conversation_id, c.user_id, c.turn_id) for c in seen} == {
        ("support", "c", "ada", "t")
    }
    assert sorted(context.call_id for context in seen[:2]) == ["a", "b"]
    assert len({context.idempotency_key for context in seen}) == len(seen)


def test_writes_commit_with_the_log_row_and_outlive_a_failed_turn(build, db, mode):
    def book(context: ToolContext):
        take(context, 1)
        take(context, 2)
        return [seats(db), column(agent.tools_table, "status")]

    agent = build([BOOK, RuntimeError()], tools=[book])
    with pytest.raises(Exception, match="RuntimeError"):
        mode(agent, "Go.")
    assert (seats(db), column(agent.tools_table, "tool_output")) == ([1, 2], [[[], ["running"]]])


def test_a_tool_that_raises_writes_nothing(build, db):
    def book(context: ToolContext):
        take(context, 1)
        take(context, 1)

    agent = build([BOOK, "Sorry."], tools=[book])
    agent.run("Go.")
    assert (seats(db), told(agent.model.requests[-1])[0].text) == ([], "The tool failed with IntegrityError.")


def test_a_block_that_raises_undoes_only_itself(build, db):
    def book(context: ToolContext):
        take(context, 1)
        with pytest.raises(sqlalchemy.exc.IntegrityError):
            take(context, 1)
        with context.transaction() as connection, Session(connection) as session:
            session.execute(text("INSERT INTO bookings VALUES (2)"))
            session.commit()
        assert seats(db) == []

    build([BOOK, "Done."], tools=[book], on_tool_error="raise").run("Go.")
    assert seats(db) == [1, 2]


@pytest.mark.parametrize("ending", ["commit", "rollback", "close"])
def test_a_tool_cannot_end_its_transaction(build, db, ending):
    def book(context: ToolContext):
        getattr(take(context, 1), ending)()

    agent = build([BOOK, "Sorry."], tools=[book])
    agent.run("Go.")
    assert "cannot end its transaction" in column(agent.tools_table, "error")[0]
    assert seats(db) == []


def test_an_interrupted_idempotent_tool_writes_once(build, db):
    interruptions = [KeyboardInterrupt()]

    @tool(idempotent=True)
    def book(context: ToolContext):
        take(context, 1)
        if interruptions:
            raise interruptions.pop()

    agent = build([BOOK, "Done."], tools=[book])
    with pytest.raises(KeyboardInterrupt):
        agent.run("Go.", turn_id="t")
    assert seats(db) == []
    agent.resume("t")
    assert (seats(db), column(agent.tools_table, "status")) == ([1], ["ok"])


def test_a_commit_that_is_refused_is_the_tools_error(build, db):
    engine = sqlalchemy.create_engine(db)
    if engine.name == "sqlite":
        sqlalchemy.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = ON"))
    execute(db, "CREATE TABLE meals (seat INTEGER REFERENCES bookings DEFERRABLE INITIALLY DEFERRED)")

    def book(context: ToolContext):
        take(context, 1).execute(text("INSERT INTO meals VALUES (2)"))

    agent = build([BOOK, "Sorry."], tools=[book], db=engine)
    assert agent.run("Go.").steps[0].tool_results[0].is_error
    assert "did not commit" in column(agent.tools_table, "error")[0]
    assert seats(db) == []


@pytest.mark.parametrize("how", ["timeout", "cancellation"])
def test_a_tool_that_its_turn_gave_up_on_writes_nothing(build, db, how):
    started, released, threads = threading.Event(), threading.Event(), []

    @tool(timeout=0.01 if how == "timeout" else None)
    def book(context: ToolContext):
        threads.append(threading.current_thread())
        started.set()
        released.wait()
        take(context, 1)

    async def main():
        task = asyncio.create_task(agent.a_run("Go."))
        await asyncio.to_thread(started.wait)
        if how == "cancellation":
            task.cancel()
        await asyncio.wait([task])

    agent = build([BOOK, "Sorry."], tools=[book])
    asyncio.run(main())
    released.set()
    eventually(lambda: not threads[0].is_alive())
    assert (seats(db), column(agent.tools_table, "status")) == (
        [],
        ["error" if how == "timeout" else "unknown"],
    )


def test_the_log_agrees_with_the_table_when_a_timeout_comes_inside_the_transaction(build, db):
    threads = []

    @tool(timeout=0.1)
    def book(context: ToolContext):
        threads.append(threading.current_thread())
        take(context, 1)
        threading.Event().wait(0.2)

    agent = build([BOOK, "Done."], tools=[book])
    result = agent.run("Go.").steps[0].tool_results[0]
    eventually(lambda: threads and not threads[0].is_alive())
    outcome = (seats(db), column(agent.tools_table, "status"), result.is_error)
    assert outcome in [([1], ["ok"], False), ([], ["error"], True)]


def test_many_tools_write_at_once(build, db):
    def book(seat: int, context: ToolContext):
        take(context, seat)

    agent = build([[ToolCall("book", {"seat": seat}) for seat in range(15)], "Done."], tools=[book])
    asyncio.run(agent.a_run("Go."))
    assert seats(db) == list(range(15))


def test_a_transaction_is_for_a_plain_tool_while_it_runs(build):
    kept = []

    async def book(context: ToolContext):
        take(context, 1)

    def keep(context: ToolContext):
        kept.append(context)

    agent = build([[BOOK, ToolCall("keep")], "Sorry."], tools=[book, keep])
    agent.run("Go.")
    assert "plain `def`" in column(agent.tools_table, "error")[0]
    with pytest.raises(InvalidInput, match="has returned"):
        take(kept[0], 1)


def test_calling_an_agent_inside_a_transaction_never_hangs(build, db):
    def book(context: ToolContext):
        take(context, 1)
        return other.chat("Hello")

    other, agent = build(["Hi."], name="other"), build([BOOK, "Done."], tools=[book])
    agent.run("Go.")
    [call] = agent.tools_table.collect()
    assert "one writer" in call["error"] if db.startswith("sqlite") else call["tool_output"] == "Hi."
