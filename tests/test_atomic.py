"""A turn enters memory whole or not at all, and what its tools did is never forgotten."""

import asyncio
import gc
import signal
import threading
import time

import pytest

from pixagent import Agent, AgentHooks, MaxStepsExceeded, ProviderError, ToolCall, ToolError, TurnFailed, tool
from tests.support.explained import assert_server_got_every_logged_request, explaining
from tests.support.helpers import LOOKUP, column, eventually, execute, order_status, said, start_python
from tests.support.loopback import Fail, Say


@pytest.fixture
def build(build):
    yield from explaining(build)


def assert_rolled_back(agent, status, tools=()):
    assert agent.memory.count() == 0
    assert column(agent.agent, "status") == [status]
    assert column(agent.tools_table, "status") == list(tools)


def next_request(agent, **options):
    """The conversation must be free at once, so `build` it with wait_timeout=0."""
    agent.model.script.append("Fine.")
    agent.chat("next", **options)
    return said(agent.model.requests[-1])


class Sabotage(AgentHooks):
    def after_step(self, context, step):
        raise OSError("disk")


@pytest.mark.parametrize(
    ("script", "options", "error", "tools"),
    [
        ([RuntimeError("down")], {}, ProviderError, []),
        ([LOOKUP, RuntimeError("down")], {}, ProviderError, ["ok"]),
        ([LOOKUP], {"max_steps": 1}, MaxStepsExceeded, ["ok"]),
        (["An answer."], {"hooks": Sabotage()}, TurnFailed, []),
    ],
    ids=["model", "model after a tool", "steps", "hook"],
)
def test_an_error_leaves_memory_as_it_was(build, mode, script, options, error, tools):
    agent = build(script, tools=[order_status], **options)
    with pytest.raises(error) as raised:
        mode(agent, "Where?")
    assert_rolled_back(agent, "failed", tools)
    [turn] = agent.agent.collect()
    assert (turn["turn_id"], turn["user_message"]) == (raised.value.turn_id, "Where?")
    assert (turn["agent_response"], turn["error"].partition(":")[0]) == (None, error.__name__)


@pytest.mark.parametrize("ending", ["cut", "error", "broken"])
def test_a_cut_stream_fails_the_turn(openai_server, db, ending):
    openai_server.play(Say("Half an ans", ending=ending))
    agent = Agent("support", model=openai_server.model(), db=db, wait_timeout=0)
    with pytest.raises(ProviderError):
        list(agent.stream_invoke("Hello", conversation_id="default"))
    assert_rolled_back(agent, "failed")
    agent.chat("next")
    assert openai_server.texts(openai_server.bodies[-1]) == [("user", "next")]
    assert_server_got_every_logged_request(agent, server=openai_server)


def test_a_retried_request_does_not_repeat_the_tool_before_it(openai_server, db):
    invoices = []
    openai_server.play(Say(calls=[("send_invoice", {})]), Fail(500), "Sent.")
    tools = [tool(lambda: invoices.append(1), name="send_invoice")]
    agent = Agent("support", model=openai_server.model(), tools=tools, db=db)
    assert (agent.tool_call("Bill them."), invoices) == ("Sent.", [1])
    assert_server_got_every_logged_request(agent, server=openai_server)


def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(("line", "tools"), [(press_ctrl_c, []), (ToolCall("wait"), ["unknown"])])
def test_ctrl_c(build, line, tools):
    agent = build([line], tools=[tool(lambda: press_ctrl_c(), name="wait")], wait_timeout=0)
    with pytest.raises(KeyboardInterrupt):
        agent.tool_call("Go.")
    assert_rolled_back(agent, "cancelled", tools)
    assert "Go." not in next_request(agent)


@pytest.mark.slow
def test_ctrl_c_at_any_moment_leaves_whole_turns_and_a_free_conversation(db):
    code = """
        import random, signal, sys
        from pixagent import Agent, MockModel
        from tests.support.helpers import LOOKUP, order_status

        model = MockModel(lambda request: "Done." if request.messages[-1].results else LOOKUP)
        agent = Agent("support", model=model, tools=[order_status], db=sys.argv[1], wait_timeout=0)
        agent.tool_call("Warm up.")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        moments = random.Random(1)
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(0.0001, 0.01), 0)
                for _ in range(20):
                    agent.tool_call("Go.")
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
        agent.tool_call("Last.")
    """
    with start_python(code, db) as process:
        assert process.wait(240) == 0
    statuses = [status for (status,) in execute(db, "SELECT status FROM support_agent")]
    assert "cancelled" in statuses
    assert set(statuses) <= {"completed", "cancelled", "interrupted"}
    roles = [role for (role,) in execute(db, "SELECT role FROM support_memory")]
    assert roles == ["user", "assistant"] * statuses.count("completed")


async def cancel_once(started, coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.to_thread(started.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_cancelling_while_the_only_tool_runs(build):
    started = threading.Event()

    async def wait():
        started.set()
        await asyncio.sleep(60)

    agent = build([ToolCall("wait")], tools=[wait], wait_timeout=0)
    asyncio.run(cancel_once(started, agent.a_tool_call("Go.")))
    assert_rolled_back(agent, "cancelled", ["unknown"])
    message, notice = next_request(agent)
    assert message == "next"
    assert "wait({}) -> unknown" in notice


def test_a_thread_that_outlives_its_cancelled_turn_still_logs_its_result(build):
    started, released = threading.Event(), threading.Event()

    def charge():
        started.set()
        released.wait()
        return "charged"

    agent = build([ToolCall("charge")], tools=[charge], wait_timeout=0)
    asyncio.run(cancel_once(started, agent.a_tool_call("Go.")))
    assert_rolled_back(agent, "cancelled", ["unknown"])
    released.set()
    eventually(lambda: column(agent.tools_table, "status") == ["ok"])
    assert "ok: charged" in next_request(agent)[1]


def test_cancelling_at_every_await(build):
    def reply(request):
        return "Done." if request.messages[-1].results else [LOOKUP, LOOKUP]

    async def cancel_after(wakings):
        task, seen = asyncio.create_task(agent.a_tool_call("Go.")), [None]
        while len(seen) <= wakings and not task.done():
            await asyncio.sleep(0)
            if task._fut_waiter not in seen:
                seen.append(task._fut_waiter)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0)
        return (await asyncio.gather(task, return_exceptions=True))[0]

    agent = build(reply, tools=[order_status], wait_timeout=0)
    wakings = 0
    while (outcome := asyncio.run(cancel_after(wakings))) != "Done.":
        assert isinstance(outcome, asyncio.CancelledError)
        wakings += 1
    statuses = column(agent.agent, "status")
    assert set(statuses) == {"cancelled", "completed"}
    assert column(agent.memory, "content") == ["Go.", "Done."] * statuses.count("completed")
    assert "running" not in column(agent.tools_table, "status")


@pytest.mark.parametrize("last", ["tool_call", "tool_result", "text"])
@pytest.mark.parametrize("how", ["with", "drop", "async with"])
def test_an_abandoned_stream_is_rolled_back(build, how, last):
    agent = build([LOOKUP, "It has shipped."], tools=[order_status], wait_timeout=0)

    async def read():
        async with agent.a_stream_invoke("Go.", conversation_id="default") as stream:
            async for event in stream:
                if event.type == last:
                    break

    if how == "async with":
        asyncio.run(read())
    elif how == "with":
        with agent.stream_invoke("Go.", conversation_id="default") as stream:
            next(event for event in stream if event.type == last)
    else:
        assert any(event.type == last for event in agent.stream_invoke("Go.", conversation_id="default"))
    assert_rolled_back(agent, "cancelled", [] if last == "tool_call" else ["ok"])
    assert "Go." not in next_request(agent)


def test_an_async_stream_that_is_dropped_is_rolled_back(build):
    agent = build(["It has shipped.", "Fine."])

    async def main():
        async for _ in agent.a_stream_invoke("Go.", conversation_id="default"):
            break
        gc.collect()
        await agent.a_chat("next")

    asyncio.run(main())
    assert column(agent.agent, "status") == ["cancelled", "completed"]


def test_a_stream_that_was_never_read_leaves_nothing(build):
    agent = build()
    agent.stream_invoke("Go.").close()
    assert agent.agent.count() == 0


def test_a_call_is_committed_before_it_starts_and_its_result_before_the_next_request(build, db, mode):
    def logged(*_):
        return str(execute(db, "SELECT status FROM support_tools"))

    agent = build([ToolCall("look"), logged], tools=[tool(lambda: logged(), name="look")])
    result = mode(agent, "Go.")
    assert (result.steps[0].tool_results[0].text, result.text) == ("[('running',)]", "[('ok',)]")


def test_the_next_turn_is_told_of_a_rolled_back_turns_tools_but_not_of_its_words(build):
    def refuse():
        raise ToolError("No stock.")

    calls = ["Secret reply.", LOOKUP, ToolCall("refuse"), ToolCall("missing")]
    agent = build([calls, RuntimeError(), RuntimeError()], tools=[order_status, refuse], wait_timeout=0)
    for message in ("Secret question.", "This one fails too."):
        with pytest.raises(ProviderError):
            agent.tool_call(message)

    assert next_request(agent, conversation_id="other") == ["next"]
    message, notice = next_request(agent)
    assert message == "next"
    assert 'order_status({"order_id":"A-1"}) -> ok: {"order_id":"A-1","status":"shipped"}' in notice
    assert "refuse({}) -> error: No stock." in notice
    assert "missing" not in notice
    assert "Secret" not in notice
    assert next_request(agent) == ["next", notice, "Fine.", "next"]
    assert column(agent.memory, "content") == ["next", "Fine."] * 3


def test_a_turn_that_was_resumed_is_history_and_no_notice(build):
    agent = build([LOOKUP, RuntimeError(), "Shipped."], tools=[order_status])
    with pytest.raises(ProviderError):
        agent.tool_call("Where?", turn_id="t")
    agent.resume("t")
    assert next_request(agent) == ["Where?", "Shipped.", "next"]


def test_a_notice_is_given_once_however_its_turn_gets_to_the_end(build):
    finish = tool(lambda: "Finished.", name="finish", end=True, approval=True)
    agent = build([ToolCall("finish"), LOOKUP, RuntimeError()], tools=[order_status, finish])
    for key in ("paused", "failed"):
        with pytest.raises(Exception, match=r"approval|RuntimeError"):
            agent.tool_call("Go.", turn_id=key)
    agent.approve("paused")  # asks the model nothing

    agent.model.script.extend([LOOKUP, RuntimeError(), "Shipped."])
    with pytest.raises(ProviderError):
        agent.tool_call("Where?", turn_id="told")
    agent.resume("told")
    assert sum("rolled back" in text for text in said(agent.model.requests[-1])) == 1


def test_a_tool_that_times_out_is_an_error_whatever_it_does_later(build, mode):
    released = threading.Event()
    agent = build(
        [ToolCall("slow"), "Sorry."], tools=[tool(lambda: released.wait(), name="slow", timeout=0.01)]
    )
    assert "Timed out" in mode(agent, "Go.").steps[0].tool_results[0].text
    released.set()
    time.sleep(0.02)
    assert column(agent.tools_table, "status") == ["error"]
