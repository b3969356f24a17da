"""Tool calls that wait for a decision."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from pixagent import Agent, ApprovalRequired, InvalidInput, ProviderError, ToolCall, tool
from tests.support.explained import explaining
from tests.support.helpers import LOOKUP, column, eventually, execute, order_status, said, start_python, told


@pytest.fixture
def build(build):
    yield from explaining(build)


@tool(approval=True)
def refund(amount: int) -> str:
    with Path("refunds").open("a") as file:
        print(amount, file=file)
    return f"Refunded {amount}."


def refunds():
    return list(map(int, Path("refunds").read_text().split())) if Path("refunds").exists() else []


def ask(amount, call_id=""):
    return ToolCall("refund", {"amount": amount}, call_id)


def pause(call, *arguments, **options):
    with pytest.raises(ApprovalRequired) as raised:
        call(*arguments, **options)
    return raised.value


def test_a_turn_pauses_and_another_handle_approves_it(build, mode):
    agent = build([[ask(5), LOOKUP]], tools=[refund, order_status])
    paused = pause(mode, agent, "Refund me.", conversation_id="c", user_id="ada")
    [call] = paused.calls
    assert (call.turn_id, call.conversation_id) == (paused.turn_id, "c")
    assert (call.name, call.arguments, refunds()) == ("refund", {"amount": 5}, [])
    assert (column(agent.agent, "status"), agent.memory.count()) == (["paused"], 0)
    assert column(agent.tools_table, "status") == ["awaiting_approval", "ok"]

    other = build(["Done."], tools=[refund, order_status])
    assert other.approvals() == other.approvals("ada") == [call]
    assert other.approvals("bob") == []
    assert other.approve(paused.turn_id).text == "Done."
    assert (refunds(), other.approvals()) == ([5], [])
    assert [result.name for result in told(other.model.requests[0])] == ["refund", "order_status"]


def test_a_denial_tells_the_model_why(build):
    agent = build([ask(5), "Sorry."], tools=[refund])
    pause(agent.tool_call, "Refund me.", turn_id="t")
    assert asyncio.run(agent.a_deny("t", "Too late.")).tools_used == []
    assert "Too late." in told(agent.model.requests[-1])[0].text
    [call] = agent.tools_table.collect()
    assert (call["status"], call["error"], refunds()) == ("denied", "Too late.", [])


def test_calls_are_decided_one_by_one(build):
    agent = build([[ask(1, "a"), ask(2, "b"), ask(3, "c")], "Done."], tools=[refund])
    pause(agent.tool_call, "Refund me.", turn_id="t")
    for bad in (["a", "typo"], [], [1]):
        with pytest.raises(InvalidInput):
            agent.approve("t", bad)
    assert [call.call_id for call in pause(agent.approve, "t", ["b"]).calls] == ["a", "c"]
    assert [call.call_id for call in pause(agent.deny, "t", "No.", "a").calls] == ["c"]
    asyncio.run(agent.a_approve("t"))
    assert (refunds(), column(agent.tools_table, "status")) == ([2, 3], ["denied", "ok", "ok"])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_predicate_decides_by_the_arguments(build, is_async):
    async def is_large(amount):
        return amount > 100

    gated = tool(refund.function, approval=is_large if is_async else lambda amount: amount > 100)
    agent = build([[ask(5), ask("500"), ask("lots")]], tools=[gated])
    assert [call.arguments for call in pause(agent.run, "Refund me.").calls] == [{"amount": "500"}]
    assert refunds() == [5]


def test_only_a_decision_runs_a_waiting_call(build):
    pause(build([ask(5)], tools=[refund]).tool_call, "Refund me.", turn_id="t")
    ungated = build(tools=[refund.function])
    assert pause(ungated.resume, "t").calls == pause(ungated.tool_call, "Refund me.", turn_id="t").calls
    assert refunds() == []


@pytest.mark.parametrize(("first", "second"), [("approve", "deny"), ("deny", "approve")])
def test_a_decision_can_be_repeated_but_not_reversed(build, first, second):
    agent = build([ask(5), RuntimeError(), "Done."], tools=[refund])
    pause(agent.tool_call, "Refund me.", turn_id="t")
    with pytest.raises(ProviderError):
        getattr(agent, first)("t")
    with pytest.raises(InvalidInput, match="already"):
        getattr(agent, second)("t")
    assert getattr(agent, first)("t") == getattr(agent, first)("t")
    assert refunds() == [5] * (first == "approve")


def test_each_new_call_needs_its_own_approval(build):
    agent = build([ask(5, "a"), ask(5, "a")], tools=[refund])
    pause(agent.tool_call, "Refund me.", turn_id="t")
    assert pause(agent.approve, "t", ["a"]).calls == pause(agent.approve, "t", ["a"]).calls
    assert refunds() == [5]


def test_a_paused_turn_does_not_block_and_resumes_after_later_turns(build):
    agent = build([ask(5), "Hi.", "Refunded."], tools=[refund], wait_timeout=0)
    pause(agent.tool_call, "Refund me.", turn_id="t")
    agent.chat("Hello")
    agent.approve("t")
    assert list(map(said, agent.model.requests[1:])) == [["Hello"], ["Hello", "Hi.", "Refund me."]]
    assert column(agent.memory, "content") == ["Hello", "Hi.", "Refund me.", "Refunded."]


def test_a_handle_without_the_tool_can_deny_but_not_approve(build, db):
    agent = build([[ask(1, "a"), ask(2, "b")], "Sorry."], tools=[refund])
    calls = pause(agent.tool_call, "Refund me.", turn_id="t").calls
    bare = Agent.load("support", db, model=agent.model)
    for attempt in (
        lambda: bare.approve("t"),
        lambda: bare.deny("t", "No.", ["a"]),
        lambda: bare.resume("t"),
    ):
        with pytest.raises(InvalidInput, match="the tool refund"):
            attempt()
    assert bare.approvals() == calls
    assert bare.deny("t", "No.").text == "Sorry."


def test_a_decision_made_while_the_turn_runs_is_kept_and_covers_only_what_was_shown(build, db):
    started, released = threading.Event(), threading.Event()

    @tool(approval=True)
    def slow():
        started.set()
        released.wait()

    agent = build([[ToolCall("slow", {}, "a"), ask(2, "b")], ask(999)], tools=[slow, refund])
    pause(agent.tool_call, "Go.", turn_id="t")
    with ThreadPoolExecutor() as pool:
        deciders = [pool.submit(pause, agent.approve, "t", ["a"])]
        started.wait()
        deciders += [pool.submit(pause, agent.approve, "t") for _ in range(2)]
        eventually(lambda: len(execute(db, "SELECT * FROM pixagent_base_leases")) == 3)
        released.set()
    assert all(decider.result().calls for decider in deciders)
    assert (refunds(), [call.arguments for call in agent.approvals()]) == ([2], [{"amount": 999}])


def test_approving_and_denying_at_once_lets_one_win(build):
    agent = build(lambda request: "Done." if request.messages[-1].results else ask(5), tools=[refund])

    def decide(name, key):
        with suppress(InvalidInput):
            return getattr(agent, name)(key) and name

    with ThreadPoolExecutor() as pool:
        keys = [pause(agent.run, "Refund me.").turn_id for _ in range(6)]
        winners = [set(pool.map(decide, ["approve", "deny"] * 2, [key] * 4)) - {None} for key in keys]
    assert winners == [{"approve" if s == "ok" else "deny"} for s in column(agent.tools_table, "status")]
    assert len(refunds()) == winners.count({"approve"})


@pytest.mark.slow
def test_processes_that_approve_the_same_refund_make_one(build, db):
    agent = build([ask(5)], tools=[refund])
    pause(agent.tool_call, "Refund me.", turn_id="t")
    code = """
        import sys
        from pixagent import Agent, MockModel
        from tests.test_approvals import refund

        agent = Agent.load("support", sys.argv[1], [refund], model=MockModel(["Done."]))
        print(flush=True)
        sys.stdin.read()
        print(agent.approve("t").text)
    """
    processes = [start_python(code, db, stdin=-1) for _ in range(4)]
    assert [process.stdout.readline() for process in processes] == ["\n"] * 4
    for process in processes:
        process.stdin.close()
    assert [(process.stdout.read(), process.wait()) for process in processes] == [("Done.\n", 0)] * 4
    assert (refunds(), agent.memory.count()) == ([5], 2)
    agent.conversation().delete()  # its last request went to another process's model


def clerk_reply(request):
    last = request.messages[-1]
    return last.results[0].text if last.results else ask(int(last.text), "call_0")


def test_a_sub_agents_call_pauses_its_caller(build, mode):
    clerk = build(clerk_reply, name="clerk", tools=[refund])
    agent = build([ToolCall("clerk", {"input_task": "5"}), "Done."]).can_call(clerk)
    [call] = pause(mode, agent, "Refund me.", turn_id="t").calls
    assert (call.turn_id, call.name, agent.approvals(), clerk.approvals()) == ("t", "refund", [call], [])
    assert agent.approve("t", [call.call_id]).steps[0].tool_results[0].text == "Refunded 5."
    assert column(clerk.agent, "status") == ["completed"]


def test_sub_agents_calls_with_the_same_id_are_told_apart(build):
    clerk = build(clerk_reply, name="clerk", tools=[refund])
    agent = build([[ToolCall("clerk", {"input_task": task}) for task in ("5", "500")], "Done."]).can_call(
        clerk
    )
    small, large = pause(agent.run, "Refund me.", turn_id="t").calls
    assert pause(agent.approve, "t", [small]).calls == [large]
    agent.deny("t", "No.")
    with pytest.raises(InvalidInput, match="already denied"):
        agent.approve("t")
    assert refunds() == [5]
