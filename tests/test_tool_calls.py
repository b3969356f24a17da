"""Rounds of tool calls, and what happens when a call, a tool or a reply goes wrong."""

import asyncio
import contextvars
import threading

import pytest
from pydantic import BaseModel

from pixagent import Agent, MaxStepsExceeded, ProviderError, ToolCall, ToolError
from tests.support.helpers import LOOKUP, column, order_status, told
from tests.support.loopback import Say
from tests.support.tooling import Trial


class Order(BaseModel):
    sku: str
    qty: int


def double(n: int):
    return 2 * n


async def triple(n: int):
    await asyncio.sleep(0.01)
    return 3 * n


def broken():
    raise KeyError("row 7 of the payroll")


def test_several_rounds_of_several_calls(build, mode):
    first = [ToolCall("triple", {"n": 1}), ToolCall("double", {"n": 1}), ToolCall("triple", {"n": 2})]
    agent = build([first, ToolCall("double", {"n": 5}), "Done."], tools=[double, triple])
    result = mode(agent, "Go.")

    answers = [[item.text for item in told(request)] for request in agent.model.requests[1:]]
    assert answers == [["3", "2", "6"], ["10"]]
    assert [(row["step"], row["tool_output"]) for row in agent.tools_table] == [
        (1, 3),
        (1, 2),
        (1, 6),
        (2, 10),
    ]
    assert column(agent.tools_table, "call_id") == [call.id for call in result.tools_used]
    assert len({call.id for call in result.tools_used}) == 4
    assert column(agent.memory, "content") == ["Go.", "Done."]


def test_a_tool_does_not_run_on_invalid_arguments(openai_server, db):
    placed = []

    def place(order: Order):
        placed.append(order)

    openai_server.play(
        Say(calls=[("place", {"order": {"sku": "a"}})]),
        Say(calls=[("place", {"order": {"sku": "a", "qty": 2}})]),
    )
    agent = Agent("support", model=openai_server.model(), tools=[place], db=db, on_tool_error="raise")
    agent.tool_call("Two of a.")

    assert placed == [Order(sku="a", qty=2)]
    assert "order.qty: Field required" in str(openai_server.bodies[1])
    assert column(agent.tools_table, "status") == ["error", "ok"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (ToolCall("double", {}), "n: Field required"),
        (ToolCall("double", {"n": 1, "m": 2}), "m: Extra inputs"),
        (ToolCall("double", {"n": 1.5}), "n: Input should be a valid integer"),
        (ToolCall("double", '{"n": '), "one JSON object"),
        (ToolCall("halve", {"n": 1}), "does not exist. Choose from: double"),
    ],
    ids=["missing", "extra", "mistyped", "not JSON", "unknown"],
)
def test_a_bad_call_goes_back_to_the_model(build, call, cause):
    agent = build([call, "Sorry."], tools=[double])
    assert agent.run("Go.").tools_used == []
    [result], [row] = told(agent.model.requests[1]), agent.tools_table
    assert result.is_error
    assert cause in result.text
    assert (row["status"], row["error"], row["arguments"]) == ("error", result.text, call.arguments)


def test_a_tool_error_is_for_the_model():
    def refund():
        raise ToolError("It is too late for a refund.")

    trial = Trial(refund)
    assert trial.refusal == trial.row["error"] == "It is too late for a refund."


def test_of_another_exception_the_model_gets_only_the_type(build, mode):
    agent = build([ToolCall("broken"), "Sorry."], tools=[broken])
    assert mode(agent, "Go.").text == "Sorry."
    [result], [row] = told(agent.model.requests[1]), agent.tools_table
    assert (result.text, row["status"], row["tool_output"]) == (
        "The tool failed with KeyError.",
        "error",
        None,
    )
    assert "in broken" in row["error"]
    assert "payroll" in row["error"]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


@pytest.mark.parametrize("error", [StopIteration, TimeoutError, Unprintable], ids=lambda cls: cls.__name__)
def test_exceptions_that_trip_event_loops_and_loggers(build, mode, error):
    def fail():
        raise error

    agent = build([ToolCall("fail"), "Sorry."], tools=[fail])
    assert mode(agent, "Go.").text == "Sorry."
    assert told(agent.model.requests[1])[0].text == f"The tool failed with {error.__name__}."


def test_on_tool_error_raise_fails_the_turn(build, mode):
    agent = build([ToolCall("broken")], tools=[broken], on_tool_error="raise")
    with pytest.raises(ToolError, match="'broken' raised KeyError") as caught:
        mode(agent, "Go.")
    assert isinstance(caught.value.__cause__, KeyError)
    assert [(row["turn_id"], row["status"]) for row in agent.agent] == [(caught.value.turn_id, "failed")]
    assert (column(agent.tools_table, "status"), agent.memory.count()) == (["error"], 0)


def test_max_steps(build, mode):
    agent = build([LOOKUP] * 2 + ["Just in time."] + [LOOKUP] * 9, tools=[order_status], max_steps=3)
    assert mode(agent, "Go.").text == "Just in time."
    with pytest.raises(MaxStepsExceeded, match="after 3 steps") as caught:
        mode(agent, "Again.")
    assert len(agent.model.requests) == 6
    assert (agent.turn(caught.value.turn_id).status, agent.memory.count()) == ("failed", 2)


def test_a_huge_result_is_logged_whole_and_shown_cut(build):
    def report():
        return "é" * 2_000_000

    agent = build([ToolCall("report"), "Long.", "Yes."], tools=[report])
    agent.tool_call("Go.")
    agent.chat("Was it?")
    shown = "é" * 50_000 + "\n[cut: 50,000 of 2,000,000 characters shown]"
    assert [told(request)[0].text == shown for request in agent.model.requests[1:]] == [True, True]
    assert column(agent.tools_table, "tool_output") == [report()]


def test_a_sync_run_calls_tools_in_the_callers_thread(build):
    seen = []

    def where():
        seen.append(threading.current_thread())

    build([[ToolCall("where")] * 2, "Done."], tools=[where]).run("Go.")
    assert seen == [threading.current_thread()] * 2


def test_tools_see_the_callers_context_variables(build, mode):
    tenant = contextvars.ContextVar("tenant")

    def read():
        return tenant.get()

    async def a_read():
        return tenant.get()

    tenant.set("acme")
    agent = build([[ToolCall("read"), ToolCall("a_read")], "Done."], tools=[read, a_read])
    mode(agent, "Go.")
    assert column(agent.tools_table, "tool_output") == ["acme", "acme"]


def test_a_tool_that_changes_its_arguments_changes_no_record(build):
    def drain(items: list):
        items.clear()

    agent = build([ToolCall("drain", {"items": [1]}), "Done."], tools=[drain])
    assert agent.run("Go.").tools_used[0].arguments == {"items": [1]}
    assert column(agent.tools_table, "arguments") == [{"items": [1]}]


def test_text_cut_by_the_token_cap_is_returned(openai_server, mode):
    openai_server.play(Say("Once upon a", stop="length"))
    agent = Agent("support", model=openai_server.model(), db=":memory:", reset=True)
    result = mode(agent, "A story.", max_tokens=16)
    assert (result.text, result.stop_reason) == ("Once upon a", "length")
    assert (column(agent.agent, "stop_reason"), agent.memory.count()) == (["length"], 2)


@pytest.mark.parametrize(
    ("say", "options"),
    [
        (Say(reasoning="Hm.", stop="length"), {}),
        (Say("Looking.", [("double", '{"n": 1')], stop="length"), {}),
        (Say(calls=[("double", {"n": 1})], stop="length"), {}),
        (Say('{"sku": "a", "qty": 1}', stop="length"), {"output_cls": Order}),
    ],
    ids=["no text", "half a call", "a call", "typed"],
)
def test_any_other_cut_reply_fails_the_turn(openai_server, mode, say, options):
    agent = Agent("support", model=openai_server.play(say).model(), tools=[double], db=":memory:", reset=True)
    with pytest.raises(ProviderError, match="max_tokens"):
        mode(agent, "Go.", **options)
    [turn] = agent.agent
    assert (turn["status"], turn["output_tokens"]) == ("failed", 20)
    assert (agent.memory.count(), agent.tools_table.count(), len(openai_server.bodies)) == (0, 0, 1)
