"""Turns of one conversation run one at a time, and each sees all earlier ones."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from pixagent import Agent, AgentHooks, ConversationBusy, LeaseLost, MockModel, ToolCall, ToolContext
from pixagent.runtime import streams
from pixagent.store import holders, leases
from tests.support.explained import assert_server_got_every_logged_request
from tests.support.helpers import column, eventually, execute, said
from tests.support.openai_servers import ChatServer
from tests.support.processes import exit_code, forked, forking, needs_fork, note, noted
from tests.support.scenes import task


def messages_of(worker, turns):
    return [f"{worker}.{turn}" for turn in range(turns)]


def chat_on(agent, messages):
    for message in messages:
        assert agent.chat(message) == f"re: {message}"


def in_processes(agent, work):
    with ExitStack() as stack:
        processes = [stack.enter_context(forked(chat_on, agent, messages)) for messages in work]
        assert list(map(exit_code, processes)) == [0] * len(work)


def in_threads(agent, work):
    with ThreadPoolExecutor(len(work)) as pool:
        list(pool.map(chat_on, [agent] * len(work), work))


def in_tasks(agent, work):
    async def a_chat_on(messages):
        for message in messages:
            assert await agent.a_chat(message) == f"re: {message}"

    async def main():
        await asyncio.gather(*map(a_chat_on, work))

    asyncio.run(main())


@pytest.mark.parametrize(
    ("race", "workers", "turns"),
    [
        (in_threads, 3, 3),
        (in_tasks, 3, 3),
        pytest.param(in_processes, 8, 50, marks=[pytest.mark.slow, needs_fork]),
        pytest.param(in_threads, 8, 50, marks=pytest.mark.slow),
        pytest.param(in_tasks, 8, 50, marks=pytest.mark.slow),
    ],
)
def test_racing_turns_are_whole_and_each_saw_all_before_it(db, race, workers, turns):
    work = [messages_of(worker, turns) for worker in range(workers)]
    with ChatServer() as server:
        server.otherwise = lambda body: f"re: {body['messages'][-1]['content']}"
        agent = Agent("support", model=server.model(), db=db, n_latest_messages=None)
        race(agent, work)

        memory = [(row["role"], row["content"]) for row in agent.memory]
        asked = [text for _, text in memory[::2]]
        assert sorted(asked) == sorted(message for messages in work for message in messages)
        assert memory[1::2] == [("assistant", f"re: {text}") for text in asked]
        assert list(map(server.texts, server.bodies)) == [memory[:end] for end in range(1, len(memory), 2)]
        assert column(agent.agent, "status") == ["completed"] * len(asked)
        assert_server_got_every_logged_request(agent, server=server)


@pytest.mark.slow
@needs_fork
def test_16_processes_start_on_a_database_that_does_not_exist(empty_db):
    def start(number):
        together.wait()
        Agent("support", model=MockModel(["Hi."]), db=empty_db).chat(str(number))

    together = forking().Barrier(16)
    with ExitStack() as stack:
        processes = [stack.enter_context(forked(start, number)) for number in range(16)]
        assert list(map(exit_code, processes)) == [0] * 16
    assert execute(empty_db, "SELECT count(*), max(seq) FROM support_memory") == [(32, 32)]
    assert execute(empty_db, "SELECT count(*) FROM support_config") == [(1,)]


def queue_length(db):
    return len(execute(db, "SELECT * FROM pixagent_base_leases"))


@contextmanager
def held(build):
    """The default conversation is in a model call until the block ends. Gives a pool for others."""
    started, released = threading.Event(), threading.Event()
    holder = build([lambda _: started.set() or (released.wait() and "re: first")])
    with ThreadPoolExecutor(8) as pool:
        first = pool.submit(holder.chat, "first")
        started.wait()
        try:
            yield pool
        finally:
            released.set()
    assert first.result() == "re: first"


def test_waiters_are_served_in_the_order_they_came(build, db):
    agent = build(lambda request: "OK")
    with held(build) as pool:
        calls = [
            lambda: chat_twice("a"),
            lambda: asyncio.run(agent.a_chat("b")),
            lambda: agent.conversation().append([{"role": "user", "content": "c"}]),
            lambda: agent.chat("d"),
        ]

        def chat_twice(message):
            agent.chat(message)
            agent.chat("a again")

        for count, call in enumerate(calls, 2):
            pool.submit(call)
            eventually(lambda: queue_length(db) == count)  # noqa: B023
    assert column(agent.agent, "user_message") == ["first", "a", "b", "c", "d", "a again"]


def test_a_waiter_that_times_out_or_is_cancelled_leaves_no_trace(build, db):
    async def give_up():
        waiter = asyncio.create_task(build().a_chat("cancelled"))
        await asyncio.to_thread(eventually, lambda: queue_length(db) == 2)
        waiter.cancel()
        await asyncio.wait([waiter])

    agent = build(wait_timeout=0.02)
    with held(build):
        for call in (lambda: agent.chat("late"), lambda: agent.conversation().rewind(None)):
            with pytest.raises(ConversationBusy, match=r"after 0.02 s.*wait_timeout"):
                call()
        asyncio.run(give_up())
        assert queue_length(db) == 1
    assert column(agent.agent, "user_message") == ["first"]


def test_other_conversations_and_readers_do_not_wait(build):
    agent = build(["Hi."], wait_timeout=0)
    with held(build):
        assert agent.chat("Hello", conversation_id="other") == "Hi."
        assert agent.conversation().fork().messages() == []
        assert column(agent.agent, "status") == ["running", "completed"]


@pytest.mark.parametrize("caller", ["tool", "async tool", "hook", "sub-agent's tool"])
def test_calling_back_into_the_conversation_is_an_error_and_no_deadlock(build, caller):
    def back():
        with pytest.raises(ConversationBusy, match="called back"):
            agent.chat("again")
        note("refused", 1)

    async def a_back():
        with pytest.raises(ConversationBusy, match="called back"):
            await agent.a_chat("again")
        note("refused", 1)

    class Hooks(AgentHooks):
        def before_step(self, context):
            back()

    if caller == "hook":
        agent = build(["Done."], hooks=Hooks(), wait_timeout=1)
    elif caller == "sub-agent's tool":
        clerk = build([ToolCall("back"), "Done."], name="clerk", tools=[back])
        agent = build([task("clerk"), "Done."], wait_timeout=1).can_call(clerk)
    else:
        function = back if caller == "tool" else a_back
        agent = build([ToolCall(function.__name__), "Done."], tools=[function], wait_timeout=1)
    assert agent.run("Go.", conversation_id="default").text == "Done."
    assert (noted("refused"), agent.agent.count()) == (["1"], 1)


def test_a_task_that_a_tool_leaves_behind_waits_its_turn(build, db):
    async def follow_up():
        await returned.wait()
        await agent.a_chat("later")

    async def remind():
        tasks.append(asyncio.create_task(follow_up()))

    class Hooks(AgentHooks):
        async def after_tool(self, context, call, result):
            returned.set()
            await asyncio.to_thread(eventually, lambda: tasks[0].done() or queue_length(db) == 2)

    async def main():
        await agent.a_tool_call("Go.")
        await tasks[0]

    tasks, returned = [], asyncio.Event()
    agent = build([ToolCall("remind"), "Done.", "Hi."], tools=[remind], hooks=Hooks())
    asyncio.run(main())
    assert column(agent.memory, "content") == ["Go.", "Done.", "later", "Hi."]


@pytest.mark.slow
@needs_fork
def test_a_lease_outlasts_slow_work_but_not_a_stopped_dead_or_absent_holder(build, db, monkeypatch):
    """The holders share one wait for their leases to run out."""

    def send():
        note("sent", 1)

    def wait():
        return released.wait() and "Done."

    def stop_before(line, thread):
        agent = build([lambda _: os.kill(os.getpid(), signal.SIGSTOP) or line], tools=[send, wait])
        with pytest.raises(LeaseLost):
            agent.tool_call("Go.", conversation_id=thread)

    def die_elsewhere():
        leases.this_process = lambda: "elsewhere 1"
        build([lambda _: os._exit(0)], tools=[send, wait]).chat("Go.", conversation_id="elsewhere")

    def statuses():
        return dict(
            execute(db, "SELECT conversation_id, status FROM support_agent WHERE user_message = 'Go.'")
        )

    released, agent = threading.Event(), build(lambda request: "Hi.", tools=[send, wait])
    monkeypatch.setattr(streams, "UNREAD_SECONDS", 0)
    with (
        forked(stop_before, "Too late.", "commit") as committer,
        forked(stop_before, ToolCall("send"), "tool") as sender,
        forked(die_elsewhere),
        ThreadPoolExecutor() as pool,
        ExitStack() as cleanup,
    ):
        cleanup.callback(released.set)
        slow = [
            pool.submit(build(script, tools=[send, wait]).run, "Go.", conversation_id=thread)
            for thread, script in [
                ("slow model", [lambda _: wait()]),
                ("slow tool", [ToolCall("wait"), "Done."]),
            ]
        ]
        stream = agent.stream_invoke("Go.", conversation_id="unread")
        next(stream)
        eventually(lambda: list(statuses().values()) == ["running"] * 6)

        waiter = pool.submit(agent.chat, "next", conversation_id="slow model")
        time.sleep(holders.LEASE_SECONDS + 1)
        lost = ("commit", "tool", "elsewhere", "unread")
        assert statuses() == dict.fromkeys(lost, "interrupted") | {
            "slow model": "running",
            "slow tool": "running",
        }
        for thread in lost:
            agent.chat("next", conversation_id=thread)
            assert said(agent.model.requests[-1]) == ["next"]
        assert queue_length(db) == 3
        for process in (committer, sender):
            os.kill(process.pid, signal.SIGCONT)
            assert exit_code(process) == 0
        with pytest.raises(LeaseLost):
            list(stream)
    assert [future.result().text for future in slow] == ["Done."] * 2
    assert (waiter.result(), said(agent.model.requests[-1])) == ("Hi.", ["Go.", "Done.", "next"])
    assert [agent.conversation(thread).messages()["content"] for thread in lost] == [["next", "Hi."]] * 4
    assert noted("sent") == []


@pytest.mark.slow
@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_long_tool_transaction_that_holds_up_renewals_costs_nobody_their_lease(build, db):
    def linger(context: ToolContext):
        with context.transaction():
            time.sleep(holders.LEASE_SECONDS + 1)
        raise ValueError

    def expired(_):
        return str(execute(db, "SELECT count(*) FROM support_agent WHERE status = 'interrupted'"))

    other = build([ToolCall("linger"), expired], name="other", tools=[linger])
    with held(build) as pool:
        waiter = pool.submit(build(["Hi."]).chat, "second")
        eventually(lambda: queue_length(db) == 2)
        assert other.run("Go.").text == "[(0,)]"
    assert waiter.result() == "Hi."
