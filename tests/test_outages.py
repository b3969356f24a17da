"""PostgreSQL as it is in production: restarted, pooled, and at the end of a line that breaks."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import text

from pixagent import Agent, ApprovalRequired, LeaseLost, MockModel, ToolCall, ToolContext, sql, tool
from tests.conftest import skip_unless_required
from tests.support.explained import assert_server_got_every_logged_request, rebuilt
from tests.support.helpers import column, eventually, execute
from tests.support.loopback import Say
from tests.support.middlemen import BreakingLine, find_pgbouncer, pgbouncer
from tests.support.openai_servers import ChatServer
from tests.support.postgres import Cluster

_OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
CONNECTIONS = f"{_OTHERS} AND backend_type = 'client backend'"


@pytest.fixture
def db(cluster):
    with cluster.database() as url:
        yield url


@tool(idempotent=True)
def book(context: ToolContext):
    with context.transaction() as connection:
        connection.execute(text("INSERT INTO bookings VALUES (:turn)"), {"turn": context.turn_id})


def booker(db, server):
    def reply(body):
        asked, last = server.texts(body)[-1][1], body["messages"][-1]
        return f"re: {asked}" if last["role"] == "tool" else Say(calls=[("book", {})])

    execute(db, "CREATE TABLE bookings (turn TEXT)")
    server.otherwise = reply
    return Agent("support", model=server.model(), tools=[book], db=db)


def assert_each_is_stored_once(db, agent, turn_ids):
    """A tool whose transaction was cut off has failed, and its model was told so."""
    calls = agent.tools_table.collect()
    booked = [call["turn_id"] for call in calls if call["status"] == "ok"]
    assert sorted(turn for (turn,) in execute(db, "SELECT turn FROM bookings")) == sorted(booked)
    assert sorted(calls["turn_id"]) == sorted(turn_ids)
    assert set(calls["status"]) <= {"ok", "error"}
    assert sorted(column(agent.memory, "turn_id")) == sorted(turn_ids * 2)
    assert column(agent.agent, "status") == ["completed"] * len(turn_ids)


@pytest.mark.slow
def test_a_restart_under_load_loses_no_acknowledged_turn(postgres_binaries):
    """An immediate stop is a crash: the server loses all that it had not written out."""

    def work(worker):
        for key in (f"{worker}.{number}" for number in itertools.count()):
            options = {"turn_id": key, "conversation_id": str(worker % 3)}
            while key not in acknowledged:
                with suppress(LeaseLost):
                    if worker % 2:
                        agent.tool_call(key, **options)
                    else:
                        asyncio.run(agent.a_tool_call(key, **options))
                    acknowledged.append(key)
            if finished.is_set():
                return

    def carry_on():
        count = len(acknowledged)
        eventually(lambda: len(acknowledged) > count + 12 or any(job.done() for job in jobs), 90)

    acknowledged, finished = [], threading.Event()
    with Cluster(postgres_binaries, fsync=True) as cluster, ChatServer() as server:
        db = cluster.url("migrated")
        agent = booker(db, server)
        with ThreadPoolExecutor(6) as pool:
            jobs = [pool.submit(work, worker) for worker in range(6)]
            try:
                for how in ("immediate", "fast") * 3:
                    carry_on()
                    cluster.stop(how)
                    cluster.start()
                carry_on()
            finally:
                finished.set()
        assert [job.result() for job in jobs] == [None] * 6
        assert_each_is_stored_once(db, agent, acknowledged)
        assert_server_got_every_logged_request(agent, server=server, and_no_other=False)


@pytest.mark.parametrize("line", ["Hi.", ToolCall("book")], ids=["commit", "tool"])
def test_a_turn_whose_start_was_lost_in_a_crash_cannot_go_on(build, db, line):
    def crash(_):
        """What is left if the turn's place in the queue had reached the disk, and its start had not."""
        execute(db, "UPDATE pixagent_base_leases SET turn = NULL; DELETE FROM pixagent_base_turns")
        return line

    agent = build([crash, "Hi."], tools=[book], wait_timeout=0)
    with pytest.raises(LeaseLost):
        agent.tool_call("Hello", turn_id="t")
    assert agent.tool_call("Hello", turn_id="t") == "Hi."


def test_a_connection_dropped_inside_a_tools_transaction_is_the_tools_error(build, db):
    def cut_off(context: ToolContext):
        book(context)
        execute(db, f"SELECT pg_terminate_backend(pid, 5000) {CONNECTIONS}")

    execute(db, "CREATE TABLE bookings (turn TEXT)")
    agent = build([ToolCall("cut_off"), ToolCall("book"), "Done."], tools=[cut_off, book])
    agent.run("Go.", turn_id="t")
    assert column(agent.tools_table, "status") == ["error", "ok"]
    assert execute(db, "SELECT turn FROM bookings") == [("t",)]


def test_a_connection_dropped_during_a_model_call(build, db, mode):
    def drop(_):
        assert execute(db, f"SELECT pg_terminate_backend(pid, 5000) {CONNECTIONS}")
        return "Hi."

    agent = build([drop])
    assert mode(agent, "Hello").text == "Hi."
    assert (column(agent.agent, "status"), column(agent.memory, "content")) == (
        ["completed"],
        ["Hello", "Hi."],
    )


@pytest.mark.slow
def test_a_commit_whose_answer_is_lost_happens_once(db):
    """Each round loses the answer to the next of its commits."""

    def reply(request):
        return "Done." if request.messages[-1].results else ToolCall("book")

    execute(db, "CREATE TABLE bookings (turn TEXT)")
    with BreakingLine(db) as line:
        gated = tool(book.function, approval=True)
        agent = Agent("support", model=MockModel(reply), tools=[gated], db=line.url, wait_timeout=0)
        for passing in itertools.count():
            line.commits_to_pass, key = passing, str(passing)
            thread = agent.conversation(key)
            thread.append([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}])
            with pytest.raises(ApprovalRequired):
                thread.tool_call("Book.", turn_id=key)
            assert [call.name for call in agent.approve(key).tools_used] == ["book"]
            thread.fork().export("fork.jsonl")
            copy = agent.conversation(f"copy-{key}")
            copy.import_("fork.jsonl")
            assert copy.messages()["content"] == ["Hi", "Hello.", "Book.", "Done."]
            assert copy.delete()["turns"] == 2
            assert execute(db, "SELECT * FROM bookings WHERE turn = :key", key=key) == [(key,)]
            assert len(agent.conversations()) == 2 * (passing + 1)
            if line.commits_to_pass >= 0:
                break
        assert passing >= 10
        assert list(rebuilt(agent)) == agent.model.requests


@pytest.mark.slow
def test_200_agents_in_slow_turns_share_one_bounded_pool(db):
    def count_connections():
        states.extend(state for (state,) in execute(db, f"SELECT state {CONNECTIONS}"))

    states, all_waiting = [], threading.Barrier(200, count_connections, timeout=120)
    model = MockModel(lambda request: f"{all_waiting.wait()}")
    agents = [Agent(f"agent{number}", model=model, db=db) for number in range(200)]
    with ThreadPoolExecutor(200) as pool:
        assert len(set(pool.map(lambda agent: agent.chat("Hello"), agents))) == 200
    assert 1 <= len(states) <= 10
    assert len([state for state in states if state != "idle"]) <= 1  # the heartbeat


@pytest.mark.slow
def test_50_turns_through_pgbouncer_in_transaction_mode(cluster):
    if not find_pgbouncer():
        skip_unless_required("pgbouncer was not found; install it")

    def take(key):
        return agent.tool_call(key, turn_id=key, conversation_id=key[-1], user_id="ada")

    keys = [str(number) for number in range(50)]
    with cluster.database(migrated=False) as direct, pgbouncer(cluster, direct) as db, ChatServer() as server:
        agent = booker(db, server)
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(take, keys)) == [f"re: {key}" for key in keys]
        assert_each_is_stored_once(direct, agent, keys)
        assert set(column(agent.tools_table, "status")) == {"ok"}
        assert_server_got_every_logged_request(agent, server=server)
        assert agent.search("17")[0].turn_id == "17"
        assert sql("SELECT count(*) AS n FROM support_tools", db=db)["n"] == [50]
        agent.conversation("7").export("thread.jsonl")
        assert agent.forget("ada")["turns"] == 50
