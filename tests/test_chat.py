"""Chatting, threads, the window and per-turn overrides."""

import asyncio
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixagent import Agent, InvalidInput, MockModel, ProviderError, WrongUser, get_table, sql
from tests.support.helpers import LOOKUP, column, order_status, said
from tests.support.loopback import Say
from tests.support.modes import a_events, events


def echo(request):
    return f"re: {request.messages[-1].text}"


def test_the_opening_example(build, db):
    agent = build(["Hi, Ada.", LOOKUP, "It shipped."], system_prompt="You help.", tools=[order_status])
    assert agent.chat("Hello, I'm Ada.", conversation_id="ticket-7") == "Hi, Ada."
    assert agent.tool_call("Where is order A-1?", conversation_id="ticket-7") == "It shipped."

    memory = get_table("support.memory", db).collect()
    assert [(row["seq"], row["role"], row["content"]) for row in memory] == [
        (1, "user", "Hello, I'm Ada."),
        (2, "assistant", "Hi, Ada."),
        (3, "user", "Where is order A-1?"),
        (4, "assistant", "It shipped."),
    ]
    assert abs(memory[0]["timestamp"] - datetime.now(UTC)) < timedelta(minutes=5)
    [row] = sql("SELECT tool_name, avg(duration_ms) AS ms FROM support_tools GROUP BY 1", db=db)
    assert row["tool_name"] == "order_status"
    assert row["ms"] > 0
    assert [len(request.tools) for request in agent.model.requests] == [0, 1, 1]


def test_every_mode_gives_the_same_result_and_rows(build, mode):
    agent = build([["Looking.", LOOKUP], "It shipped."], tools=[order_status])
    result = mode(agent, "Where is it?", conversation_id="c", user_id="ada", metadata={"source": "web"})

    assert (result.text, result.stop_reason, result.final_agent) == ("It shipped.", "stop", "support")
    assert [call.name for call in result.tools_used] == ["order_status"]
    assert [(step.index, step.text) for step in result.steps] == [(1, "Looking."), (2, "It shipped.")]
    [turn], [call] = agent.agent.collect(), agent.tools_table.collect()
    assert (turn["turn_id"], turn["status"], turn["user_id"]) == (result.turn_id, "completed", "ada")
    assert (turn["metadata"], turn["model"], turn["cost_usd"]) == ({"source": "web"}, "mock/model", None)
    assert (turn["input_tokens"], turn["output_tokens"]) == (result.usage.input_tokens, 4)
    assert (call["arguments"], call["tool_output"]) == ({"order_id": "A-1"}, order_status("A-1"))
    assert (call["tool_prompt"], call["tool_answer"], call["step"]) == ("Where is it?", "It shipped.", 1)


def test_async_chat_and_tool_call(build):
    agent = build(["Hi.", LOOKUP, "Shipped."], tools=[order_status])
    assert asyncio.run(agent.a_chat("Hello")) == "Hi."
    assert asyncio.run(agent.a_tool_call("Where?")) == "Shipped."
    assert column(agent.memory, "conversation_id") == ["default"] * 4


@pytest.mark.parametrize("collect", [events, a_events])
def test_events_come_in_order(build, collect):
    got = collect(build([LOOKUP, "It has shipped."], tools=[order_status]), "Where?")
    assert [event.type for event in got] == [
        "tool_call",
        "tool_result",
        "step",
        *["text"] * 3,
        "step",
        "done",
    ]
    assert "".join(event.delta for event in got if event.type == "text") == got[-1].result.text


def test_done_comes_after_the_commit(build):
    agent = build(["Hi."])
    assert {event.type: agent.memory.count() for event in agent.stream_invoke("Hello")} == {
        "text": 0,
        "step": 0,
        "done": 2,
    }


def test_history_goes_oldest_first_and_threads_stay_apart(build):
    agent = build(echo)
    for message, thread in [("one", "a"), ("other", "b"), ("two", "a"), ("three", "a")]:
        agent.chat(message, conversation_id=thread)
    assert said(agent.model.requests[-1]) == ["one", "re: one", "two", "re: two", "three"]
    assert column(agent.memory, "content")[::2] == ["one", "other", "two", "three"]


def test_run_starts_a_stored_thread_of_its_own(build):
    agent = build(echo)
    first, second = agent.run("one"), agent.run("two")
    assert said(agent.model.requests[-1]) == ["two"]
    agent.run("three", conversation_id=first.conversation_id)
    assert said(agent.model.requests[-1]) == ["one", "re: one", "three"]
    assert first.conversation_id != second.conversation_id


@pytest.mark.parametrize(("n", "turns"), [(0, 0), (1, 0), (2, 1), (3, 1), (4, 2), (100, 3), (None, 3)])
def test_the_window_counts_memory_rows(build, n, turns):
    agent = build(echo)
    for message in "abc":
        agent.chat(message)
    agent.chat("now", n_latest_messages=n)
    assert said(agent.model.requests[-1]) == [
        *["a", "re: a", "b", "re: b", "c", "re: c"][6 - 2 * turns :],
        "now",
    ]


def test_a_window_never_splits_a_tool_exchange(openai_server, db):
    openai_server.play(Say(calls=[("order_status", {"order_id": "A-1"})], reasoning="Hm."), "Shipped.")
    agent = Agent("support", model=openai_server.model(), tools=[order_status], db=db)
    agent.tool_call("Where?")
    agent.chat("Thanks.", n_latest_messages=2)
    agent.chat("Bye.", n_latest_messages=3)

    assert openai_server.rejections == []
    assert "shipped" in str(openai_server.bodies[2])
    assert [text for _, text in openai_server.texts(openai_server.bodies[2])] == [
        "Where?",
        "Shipped.",
        "Thanks.",
    ]
    assert [text for _, text in openai_server.texts(openai_server.bodies[3])] == ["Thanks.", "OK", "Bye."]


@given(st.lists(st.sampled_from(["chat", "tool", "fail"]), max_size=6), st.none() | st.integers(0, 9))
def test_any_window_is_a_run_of_whole_completed_turns(kinds, n):
    lines = {"chat": ["fine"], "tool": [LOOKUP, "fine"], "fail": [RuntimeError("down")]}
    model = MockModel([*(line for kind in kinds for line in lines[kind]), "last"])
    agent = Agent("window", model=model, tools=[order_status], n_latest_messages=n, reset=True)
    for index, kind in enumerate(kinds):
        with pytest.raises(ProviderError) if kind == "fail" else nullcontext():
            agent.tool_call(f"q{index}")
    agent.chat("now")

    done = [(index, kind) for index, kind in enumerate(kinds) if kind != "fail"]
    shown = done if n is None else done[max(len(done) - n // 2, 0) :]
    request = model.requests[-1]
    assert said(request) == [*(text for index, _ in shown for text in (f"q{index}", "fine")), "now"]
    calls = [call.id for message in request.messages for call in message.calls]
    assert calls == [result.call_id for message in request.messages for result in message.results]
    assert len(calls) == sum(kind == "tool" for _, kind in shown)


def test_overrides_last_one_turn_and_are_recorded(build):
    agent = build(echo, system_prompt="Usual.", chat_kwargs={"seed": 1, "top_p": 1}, tool_kwargs={"seed": 9})
    agent.chat("a", system_prompt="Other.", model_kwargs={"seed": 2}, max_tokens=50, n_latest_messages=4)
    agent.chat("b")
    agent.run("c")

    expected = [
        ("Other.", {"seed": 2, "top_p": 1}, 50),
        ("Usual.", {"seed": 1, "top_p": 1}, None),
        ("Usual.", {"seed": 9}, None),
    ]
    assert [(r.system_prompt, r.model_kwargs, r.max_tokens) for r in agent.model.requests] == expected
    assert [(t["system_prompt"], t["model_kwargs"], t["max_tokens"]) for t in agent.agent] == expected
    assert column(agent.agent, "n_latest") == [4, 10, 10]
    assert column(agent.agent, "config_version") == [1, 1, 1]


def test_memory_stands_in_for_the_window(build):
    agent = build(echo)
    agent.chat("stored")
    given = [{"role": "user", "content": "given"}, {"role": "assistant", "content": "noted"}]
    agent.run("now", conversation_id="default", memory=given)
    agent.run("alone", conversation_id="default", memory=[])
    assert [said(request) for request in agent.model.requests[1:]] == [["given", "noted", "now"], ["alone"]]
    assert column(agent.memory, "content")[::2] == ["stored", "now", "alone"]


@pytest.mark.parametrize(("owner", "other"), [("ada", "bob"), ("ada", None), (None, "bob")])
def test_a_conversation_belongs_to_its_first_user(build, owner, other):
    agent = build(echo)
    agent.chat("my secret", user_id=owner, turn_id="t")
    with pytest.raises(WrongUser):
        agent.chat("what was said?", user_id=other)
    with pytest.raises(WrongUser):
        agent.chat("my secret", user_id=other, turn_id="t")
    assert len(agent.model.requests) == agent.agent.count() == 1


@pytest.mark.parametrize(
    ("message", "options", "cause"),
    [
        ("   ", {}, "blank"),
        ("", {}, "blank"),
        (None, {}, "must be a str"),
        ("hi", {"conversation_id": ""}, "conversation_id"),
        ("hi", {"user_id": 7}, "user_id"),
        ("hi", {"user_id": "a\0"}, "NUL"),
        ("hi", {"turn_id": "x" * 256}, "255"),
        ("hi", {"n_latest_messages": -1}, "n_latest_messages"),
        ("hi", {"max_tokens": 0}, "max_tokens"),
        ("hi", {"model_kwargs": "hot"}, "model_kwargs"),
        ("hi", {"attachments": ["missing.png"]}, "missing.png"),
    ],
)
def test_bad_input_is_refused_before_anything_happens(message, options, cause):
    agent = Agent("support", model=MockModel())
    with pytest.raises(InvalidInput, match=cause):
        agent.chat(message, **options)
    assert agent.model.requests == []
    assert agent.agent.count() == 0


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match="conversation"):
        Agent("support", model=MockModel()).chat("hi", conversation="x")


def test_tool_call_needs_tools():
    with pytest.raises(InvalidInput, match="no tools"):
        Agent("support", model=MockModel()).tool_call("hi")


def test_a_script_that_runs_out_fails_the_turn():
    with pytest.raises(ProviderError, match="no line for request 1"):
        Agent("support", model=MockModel()).chat("hi")
