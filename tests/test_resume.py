"""Calling again with the same turn_id, and `resume`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from pixagent import Agent, InvalidInput, Media, NotFound, ProviderError, ToolCall, ToolContext, tool
from tests.support.explained import explaining
from tests.support.helpers import LOOKUP, column, order_status, said, told


@pytest.fixture
def build(build):
    yield from explaining(build)


@dataclass
class Order:
    status: str


def fail(call, *arguments, **options):
    with pytest.raises(ProviderError):
        call(*arguments, turn_id="t", **options)


def test_a_completed_turn_gives_its_stored_result(build, mode):
    agent = build([LOOKUP, '{"status": "shipped"}'], tools=[order_status], output_cls=Order)
    first = mode(agent, "Where?", turn_id="t")
    assert first.output == Order("shipped")
    assert (
        mode(agent, "Where?", turn_id="t") == agent.resume("t") == asyncio.run(agent.a_resume("t")) == first
    )
    assert (len(agent.model.requests), agent.memory.count()) == (2, 2)


def test_an_unfinished_turn_goes_on_without_repeating_anything(build, mode):
    sent = []
    send = tool(lambda: sent.append(1), name="send")
    agent = build([ToolCall("send"), RuntimeError()], tools=[send])
    fail(mode, agent, "Send it.")

    again = build(["Sent."], tools=[send])
    result = mode(again, "Send it.", turn_id="t")
    assert (result.text, sent, len(result.steps)) == ("Sent.", [1], 2)
    assert again.model.requests == agent.model.requests[1:]
    [turn] = agent.agent.collect()
    assert (turn["status"], turn["error"], turn["input_tokens"]) == (
        "completed",
        None,
        result.usage.input_tokens,
    )


@pytest.mark.parametrize(
    ("message", "options", "cause"),
    [
        ("Other.", {}, "another message"),
        ("Hello", {"attachments": [Media("image/png", b"x")]}, "another message"),
        ("Hello", {"conversation_id": "other"}, "another conversation"),
    ],
)
@pytest.mark.parametrize("line", ["Hi.", RuntimeError()], ids=["completed", "failed"])
def test_an_id_cannot_be_used_for_something_else(build, line, message, options, cause):
    agent = build([line], wait_timeout=0)
    agent.chat("Hello", turn_id="t") if line == "Hi." else fail(agent.chat, "Hello")
    before = agent.agent.collect()
    with pytest.raises(InvalidInput, match=cause):
        agent.chat(message, turn_id="t", **options)
    assert (agent.agent.collect(), len(agent.conversations())) == (before, 1)


def test_many_calls_at_once_with_one_id_make_one_turn(build):
    agent = build([LOOKUP, "Shipped."], tools=[order_status])
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: agent.tool_call("Where?", turn_id="t"), range(8)))
    assert answers == ["Shipped."] * 8
    assert (agent.agent.count(), agent.tools_table.count()) == (1, 1)


def test_resume_restores_what_the_call_was_given(build):
    agent = build(["Hi.", RuntimeError(), "Done."], tools=[order_status])
    thread = agent.conversation("c", "ada")
    thread.chat("Hello")
    options = {"system_prompt": "Once.", "model_kwargs": {"seed": 1}, "max_tokens": 9, "tool_choice": "none"}
    options |= {"attachments": [Media("image/png", b"x")], "memory": [{"role": "user", "content": "given"}]}
    fail(thread.run, "Look.", metadata={"k": 1}, **options)

    assert agent.resume("t").text == "Done."
    assert agent.model.requests[2] == agent.model.requests[1]
    assert (column(agent.agent, "metadata"), column(agent.memory, "user_id")) == (
        [None, {"k": 1}],
        ["ada"] * 4,
    )


def test_a_resumed_turn_comes_after_those_that_came_since(build):
    agent = build([RuntimeError(), "re: second", "re: first"])
    fail(agent.chat, "first")
    agent.chat("second")
    agent.resume("t")
    assert said(agent.model.requests[-1]) == ["second", "re: second", "first"]
    assert column(agent.memory, "content") == ["second", "re: second", "first", "re: first"]


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_call_with_an_unknown_outcome_runs_again_only_if_idempotent(build, idempotent):
    keys = []

    @tool(idempotent=idempotent)
    def charge(context: ToolContext):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            raise KeyboardInterrupt
        return "charged"

    agent = build([[LOOKUP, ToolCall("charge"), LOOKUP], "Done."], tools=[charge, order_status])
    with pytest.raises(KeyboardInterrupt):
        agent.tool_call("Charge.", turn_id="t")
    assert column(agent.tools_table, "status") == ["ok", "unknown"]

    agent.resume("t")
    assert keys == keys[:1] * (1 + idempotent)
    assert column(agent.tools_table, "status") == ["ok", "ok" if idempotent else "unknown", "ok"]
    assert ("charged" if idempotent else "outcome is unknown") in told(agent.model.requests[-1])[1].text


def test_a_sub_agent_is_resumed_with_its_caller(build):
    sent = []

    def send():
        sent.append(1)

    clerk = build([ToolCall("send"), KeyboardInterrupt(), "Sent."], name="clerk", tools=[send])
    agent = build([ToolCall("clerk", {"input_task": "Send."}), "Done."]).can_call(clerk)
    with pytest.raises(KeyboardInterrupt):
        agent.run("Go.", turn_id="t")
    assert agent.resume("t").steps[0].tool_results[0].text == "Sent."
    assert (sent, column(clerk.agent, "status")) == ([1], ["completed"])


def test_code_that_cannot_be_stored_must_be_given_again(build):
    agent = build([RuntimeError(), '{"status": "new"}'])
    fail(agent.run, "Go.", output_cls=Order, extra_tools=[order_status])
    with pytest.raises(InvalidInput, match="order_status, output_cls=Order"):
        agent.resume("t")
    assert agent.resume("t", output_cls=Order, extra_tools=[order_status]).output == Order("new")


def test_an_agent_loaded_without_its_tools_does_not_finish_a_run_without_them(build, db):
    agent = build([RuntimeError()], tools=[order_status])
    fail(agent.tool_call, "Where?")
    with pytest.raises(InvalidInput, match="the tool order_status"):
        Agent.load("support", db, model=agent.model).resume("t")


def test_what_cannot_be_resumed(build):
    agent = build()
    [appended] = agent.conversation().append([{"role": "user", "content": "Hi"}])
    with pytest.raises(NotFound, match="typo"):
        agent.resume("typo")
    with pytest.raises(InvalidInput, match="appended"):
        agent.resume(appended)
    with pytest.raises(TypeError, match="user_id"):
        agent.resume(appended, user_id="bob")
