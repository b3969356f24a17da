"""tool_choice, tools that end a run, timeouts, parallel calls and tools from a JSON Schema."""

import asyncio
import threading

import pytest

from pixagent import InvalidInput, MaxStepsExceeded, ProviderError, Tool, ToolCall, ToolError, tool
from tests.support.helpers import LOOKUP, column, order_status, said, told
from tests.support.modes import a_run, a_stream
from tests.support.scenes import REFUND, refunder, rows

FINISH = ToolCall("finish", {"summary": "All done."})


@tool(end=True)
def finish(summary: str) -> str:
    if not summary:
        raise ToolError("Say something.")
    return summary


def choices(agent):
    return [request.tool_choice for request in agent.model.requests]


def test_none_is_enforced(build, mode):
    paid = []
    agent = build([REFUND, "No refund."], tools=[refunder(paid)], terminate_on_text=False)
    result = mode(agent, "Refund me.", tool_choice="none")
    assert (result.text, result.tools_used, paid) == ("No refund.", [], [])
    assert choices(agent) == ["none", "none"]
    assert "may not be used now" in told(agent.model.requests[1])[0].text


def test_required_first_sends_words_back_until_a_tool_has_run(build, mode):
    agent = build(["I guess so.", ToolCall("order_status"), LOOKUP, "Shipped."], tools=[order_status])
    assert mode(agent, "Where?", tool_choice="required_first").text == "Shipped."
    assert choices(agent) == ["required"] * 3 + ["auto"]
    assert column(agent.tools_table, "status") == ["error", "ok"]
    assert column(agent.memory, "content") == ["Where?", "Shipped."]


def test_a_list_allows_only_its_tools_and_demands_one_of_them(build, mode):
    paid = []
    agent = build([REFUND, "Done.", LOOKUP, REFUND, "Shipped."], tools=[order_status, refunder(paid), finish])
    result = mode(agent, "Where?", tool_choice=["order_status"])
    assert (result.text, [call.name for call in result.tools_used], paid) == (
        "Shipped.",
        ["order_status"],
        [],
    )
    assert choices(agent) == ["required"] * 3 + ["auto"] * 2
    assert {request.allowed_tools for request in agent.model.requests} == {("order_status",)}
    assert said(agent.model.requests[2])[-1] == "Go on by calling a tool."


def test_required_goes_on_to_an_end_tool(build, mode):
    agent = build([LOOKUP, "Shipped.", FINISH], tools=[order_status, finish])
    result = mode(agent, "Where?", tool_choice="required")
    assert (result.text, result.stop_reason, choices(agent)) == ("All done.", "end_tool", ["required"] * 3)


def test_a_model_that_refuses_a_forced_choice_is_asked_in_words(build, mode):
    refusal = ProviderError("Thinking may not be enabled when tool_choice forces tool use.")
    agent = build([refusal, "No need.", LOOKUP, "Shipped."], tools=[order_status])
    assert mode(agent, "Where?", tool_choice="required_first").text == "Shipped."
    assert choices(agent) == ["required", "auto", "auto", "auto"]
    assert "Reply by calling a tool: order_status." in said(agent.model.requests[1])


@pytest.mark.parametrize("choice", ["order_status", ["nothing"], [], "any", True])
def test_a_bad_choice_is_refused_before_anything_is_sent(build, choice):
    agent = build(tools=[order_status])
    with pytest.raises(InvalidInput, match="order_status"):
        agent.run("Where?", tool_choice=choice)
    assert agent.agent.count() == 0


def test_an_end_tool_ends_the_run_only_when_it_succeeds(build, mode):
    script = [ToolCall("finish", {"summary": ""}), [FINISH, LOOKUP], "Welcome."]
    agent = build(script, tools=[order_status, finish])
    result = mode(agent, "Wrap up.", conversation_id="c")
    assert (result.text, result.stop_reason, len(result.steps)) == ("All done.", "end_tool", 2)
    assert column(agent.tools_table, "status") == ["error", "ok", "ok"]
    assert agent.resume(result.turn_id) == result

    agent.chat("Thanks.", conversation_id="c")
    assert said(agent.model.requests[-1]) == ["Wrap up.", "All done.", "Thanks."]


def test_without_terminate_on_text_only_an_end_tool_ends_the_run(build, mode):
    agent = build(["Hm.", FINISH, "a", "b", "Hi."], tools=[finish], terminate_on_text=False, max_steps=2)
    assert mode(agent, "Wrap up.").text == "All done."
    assert "To finish, call finish." in said(agent.model.requests[1])[-1]
    with pytest.raises(MaxStepsExceeded, match="end=True"):
        mode(agent, "Again.")
    assert agent.chat("Hello") == "Hi."
    assert column(agent.agent, "status") == ["completed", "failed", "completed"]


def test_a_tool_that_times_out_is_an_error_for_the_model(build, mode):
    release, cancelled = threading.Event(), []

    @tool(timeout=0.02)
    def blocking():
        release.wait()

    @tool(timeout=0.02)
    async def waiting():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    agent = build([[ToolCall("blocking"), ToolCall("waiting")], "Sorry."], tools=[blocking, waiting])
    try:
        assert mode(agent, "Go.").text == "Sorry."
        assert column(agent.tools_table, "status") == ["error", "error"]
    finally:
        release.set()
    assert ["Timed out after 0.02 s" in result.text for result in told(agent.model.requests[1])] == [True] * 2
    assert cancelled


def test_parallel_calls_overlap_and_keep_their_order(build, mode):
    everyone = threading.Barrier(8, timeout=60)

    def meet(number: int) -> int:
        everyone.wait()
        return number

    calls = [ToolCall("meet", {"number": number}) for number in range(8)]
    agent = build([calls, "Met."], tools=[meet], parallel_tools=mode not in (a_run, a_stream))
    mode(agent, "Go.")
    assert [result.text for result in told(agent.model.requests[1])] == list("01234567")
    assert rows(agent.tools_table, "status", "tool_output") == [("ok", number) for number in range(8)]


def test_many_quick_parallel_calls_are_all_logged_as_finished(build, mode):
    async def echo(number: int) -> int:
        return number

    calls = [ToolCall("echo", {"number": number}) for number in range(30)]
    agent = build([calls, "Done."], tools=[echo], parallel_tools=True)
    mode(agent, "Go.")
    assert rows(agent.tools_table, "status", "tool_output") == [("ok", number) for number in range(30)]


def test_sync_calls_stay_on_the_callers_thread_by_default(build):
    def thread() -> int:
        return threading.get_ident()

    agent = build([[ToolCall("thread")] * 2, "Done."], tools=[thread])
    agent.run("Go.")
    assert column(agent.tools_table, "tool_output") == [threading.get_ident()] * 2


def test_a_tool_from_a_schema_gets_valid_keywords(build, mode):
    async def search(**arguments):
        return arguments

    schema = {"properties": {"max-hits": {"type": "integer", "minimum": 1}}, "required": ["max-hits"]}
    calls = [ToolCall("docs.search", {"max-hits": hits}) for hits in (0, 3)]
    agent = build([*calls, "Found."], tools=[Tool.from_schema("docs.search", "Search.", schema, search)])
    mode(agent, "Find it.")
    assert "max-hits: 0 is less than the minimum" in told(agent.model.requests[1])[0].text
    assert rows(agent.tools_table, "status", "tool_output") == [("error", None), ("ok", {"max-hits": 3})]
