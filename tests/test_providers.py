"""One suite for all five wire APIs, through the real SDKs against strict stand-ins."""

import asyncio
import base64
import json
import re
import threading
from dataclasses import replace

import pytest

from pixagent import InvalidInput, ProviderError, ToolError, Usage, tool
from tests.support.helpers import column, dump, order_status
from tests.support.loopback import KEY, Fail, Raw, Say
from tests.support.modes import MODES, a_events, events
from tests.support.samples import PNG
from tests.support.servers import SERVERS, agent_on, model_calls, serving, thinned

server = serving(*SERVERS)
mode = thinned(MODES.values())

LOOKUPS = [("order_status", {"order_id": "A-1"}), ("order_status", {"order_id": 'B-2 "é"'})]


def test_text_and_history(server, mode):
    agent = agent_on(server.play("Hello, Ada. 你好 🙂", "Ada."), system_prompt="Be brief.")
    assert mode(agent, "I'm Ada.", conversation_id="c").text == "Hello, Ada. 你好 🙂"
    assert mode(agent, "Who am I?", conversation_id="c").text == "Ada."
    assert server.texts(server.bodies[1]) == [
        ("user", "I'm Ada."),
        ("assistant", "Hello, Ada. 你好 🙂"),
        ("user", "Who am I?"),
    ]
    assert "Be brief." in json.dumps(server.bodies[1])
    assert "temperature" not in json.dumps(server.bodies)


def test_parallel_tools_with_reasoning(server, mode):
    def ping():
        raise ToolError("No route.")

    server.play(Say("Looking.", [*LOOKUPS, ("ping", {})], "Three calls."), Say("Shipped.", reasoning="Done."))
    agent = agent_on(server, tools=[order_status, ping])
    result = mode(agent, "Where are they?")

    assert [step.text for step in result.steps] == ["Looking.", "Shipped."]
    rows = [(row["tool_name"], row["arguments"], row["status"]) for row in agent.tools_table.collect()]
    assert rows == [(*LOOKUPS[0], "ok"), (*LOOKUPS[1], "ok"), ("ping", {}, "error")]
    assert column(agent.memory, "content") == ["Where are they?", "Shipped."]
    assert model_calls()["stop_reason"] == ["tool_calls", "stop"]
    sent = json.dumps(server.bodies[1])
    assert sent.count("shipped") == 2
    assert "No route." in sent
    assert "Three calls." in sent or "thoughtSignature" in sent


def test_streaming_changes_no_request_result_or_row(server):
    def outcome(mode):
        server.bodies.clear()
        server.play(Say("Looking.", LOOKUPS, "Two calls."), Say("Shipped.", reasoning="Done."))
        agent = agent_on(server, tools=[order_status], reset=True)
        result = mode(agent, "Where are they?", turn_id="t")
        rows = [*agent.memory, *agent.agent, *agent.tools_table, *model_calls()]
        told = [{name: body[name] for name in body if "stream" not in name} for body in server.bodies]
        # Calls that come without an id are given one of their turn's.
        same = [
            {name: row[name] for name in row if not re.search("_ms|timestamp|call_id", name)} for row in rows
        ]
        return result.text, result.usage, same, told

    first, *others = map(outcome, MODES.values())
    assert others == [first] * 3


@pytest.mark.parametrize("collect", [events, a_events])
def test_a_stream_gives_reasoning_and_text_in_pieces(server, collect):
    got = collect(agent_on(server.play(Say("It has shipped.", reasoning="Let me think."))), "Where?")
    assert [event.type for event in got] == [*["reasoning"] * 4, *["text"] * 4, "step", "done"]
    assert "".join(event.delta for event in got[:8]) == "Let me think.It has shipped."
    assert model_calls()[0]["first_token_ms"] > 0


def test_an_image(server, mode):
    mode(agent_on(server), "What is this?", attachments=[PNG])
    assert base64.b64encode(PNG).decode() in json.dumps(server.bodies[0])


def test_usage_has_one_meaning(server, mode):
    provider = server.adapter.provider
    written, reasoned = 0 if provider == "gemini" else 300, 0 if provider == "bedrock" else 50
    server.play(Say("Hi.", [], "", "stop", 1000, 600, 80, written, reasoned))
    usage = mode(agent_on(server, model=server.model(price={"input": 1, "output": 10})), "Hello").usage
    assert usage == Usage(1000, 80, 600, written, reasoned, pytest.approx(0.0018))


def test_text_cut_by_the_token_cap_is_kept(server, mode):
    result = mode(agent_on(server.play(Say("It has", stop="length"))), "Where?", max_tokens=77)
    assert (result.text, result.stop_reason) == ("It has", "length")
    assert ": 77" in json.dumps(server.bodies[0])


@pytest.mark.parametrize(
    ("say", "kind"),
    [
        (Say("Looking.", LOOKUPS, stop="length"), "truncated"),
        (Say(reasoning="Hmm.", stop="length"), "truncated"),
        (Say("No.", stop="refusal"), "refused"),
        (Say("", LOOKUPS, stop="filtered"), "refused"),
        (Say("", LOOKUPS, stop="other"), "rejected"),
    ],
    ids=["call cut", "reasoning cut", "refusal", "filtered", "unknown"],
)
def test_a_reply_that_did_not_finish_fails_the_turn(server, mode, say, kind):
    agent = agent_on(server.play(say), tools=[order_status])
    with pytest.raises(ProviderError) as failure:
        mode(agent, "Where?")
    assert failure.value.kind == kind
    assert (len(server.bodies), agent.memory.count(), agent.tools_table.count()) == (1, 0, 0)
    assert column(agent.agent, "output_tokens") == [20]


def test_errors_before_a_reply(server, mode):
    server.play(Fail(500), Fail(429, "Too many tokens, please wait."), "Hi.", Fail(400, "No such model."))
    agent = agent_on(server)
    assert mode(agent, "Hello").text == "Hi."
    with pytest.raises(ProviderError, match="No such model") as failure:
        mode(agent, "Hello")
    assert (failure.value.kind, failure.value.status, len(server.bodies)) == ("rejected", 400, 4)
    assert [error is None for error in model_calls()["error"]] == [False, False, True, False]


def test_spent_quota_is_not_retried(server, mode):
    with pytest.raises(ProviderError) as failure:
        mode(agent_on(server.play(server.spent_quota)), "Hello")
    assert (failure.value.kind, len(server.bodies)) == ("quota", 1)


def test_overflow_drops_the_oldest_turns(server, mode):
    agent = agent_on(server.play("A.", "B.", server.overflow, "C."))
    for message in ("a", "b", "c"):
        result = mode(agent, message, conversation_id="c")
    assert server.texts(server.bodies[-1]) == [("user", "b"), ("assistant", "B."), ("user", "c")]
    assert server.overflow.message in model_calls()[2]["error"]
    assert len(agent.turn(result.turn_id).request(1).messages) == 3
    assert agent.memory.count() == 6


@pytest.mark.parametrize("collect", [events, a_events])
@pytest.mark.parametrize("ending", ["cut", "error", "broken"])
def test_a_stream_that_ends_early(server, collect, ending):
    server.play(Say("It has", LOOKUPS, ending=ending), Say("", LOOKUPS, ending=ending), "Shipped.")
    agent = agent_on(server, tools=[order_status])
    with pytest.raises(ProviderError) as failure:
        collect(agent, "Where?")
    assert (failure.value.kind, len(server.bodies), agent.memory.count()) == ("unavailable", 1, 0)

    assert collect(agent, "Where?")[-1].result.text == "Shipped."  # nothing was shown, so it is retried
    assert agent.tools_table.count() == 0


@pytest.mark.parametrize("raw", [Raw(b"<html>Sign in</html>", "text/html"), Raw(b"{}"), Raw(b'{"a": ')])
def test_a_200_that_is_no_reply_is_retried(server, mode, raw):
    assert mode(agent_on(server.play(raw, "Hi.")), "Hello").text == "Hi."


def test_a_silent_server_times_out(server, mode):
    released = threading.Event()
    server.play(lambda _: released.wait(60) and "Late.")
    with pytest.raises(ProviderError) as failure:
        mode(agent_on(server, model=server.model(timeout=0.05), max_retries=0), "Hello")
    released.set()
    assert failure.value.kind == "unavailable"


def test_any_text_in_a_reply_is_kept(server, mode):
    agent = agent_on(server.play(Say("a\0b x\udc81", reasoning="c\0d \udc81"), "Fine."))
    assert mode(agent, "Hello", conversation_id="c").text == "a\ufffdb x\ufffd"
    assert mode(agent, "And now?", conversation_id="c").text == "Fine."


def test_an_empty_reply_does_not_spoil_the_thread(server):
    agent = agent_on(server.play("", Say(" \n", reasoning="Hmm."), "Fine."), system_prompt="")
    assert [agent.chat(message) for message in "abc"] == ["", " \n", "Fine."]


def test_a_tool_name_that_providers_refuse_is_mapped_both_ways(server):
    def call_it(body):
        [name] = {word for word in json.dumps(body).split('"') if word.startswith("_3d")}
        return Say(calls=[(name, {"order_id": "A-1"})])

    agent = agent_on(server.play(call_it), tools=[tool(name="3d-status")(order_status)])
    agent.tool_call("Where?")
    assert [(row["tool_name"], row["status"]) for row in agent.tools_table.collect()] == [("3d-status", "ok")]


def test_the_key_is_in_no_error_row_or_repr(server):
    wrong = "wrong-key-0123456789"
    agent = agent_on(server, model=server.model(api_key=wrong), db="sqlite:///agents.db")
    with pytest.raises(ProviderError) as failure:
        agent.chat("Hello")
    assert wrong in server.rejections.pop()
    assert wrong not in f"{failure.value} {failure.value.__cause__} {agent!r} {dump('sqlite:///agents.db')}"


@pytest.mark.parametrize("setting", [{"api_key": KEY}, {"stream": True}])
def test_what_is_no_model_setting_is_refused(server, setting):
    with pytest.raises(InvalidInput, match="not a model setting"):
        agent_on(server).chat("Hello", model_kwargs=setting)
    assert server.bodies == []


@pytest.mark.slow
def test_requests_do_not_wait_for_each_other(server):
    async def all_at_once():
        return await asyncio.gather(*(agent.a_run("Hello") for _ in range(everyone.parties)))

    everyone, agent = threading.Barrier(120, timeout=60), agent_on(server, max_retries=0)
    server.otherwise = lambda _: str(everyone.wait())
    assert {int(result.text) for result in asyncio.run(all_at_once())} == set(range(120))


@pytest.mark.slow
def test_a_stalled_stream_can_be_cancelled(server, monkeypatch):
    def stalling(say, body):
        yield from type(server).stream(server, replace(say, ending="broken"), body)
        released.wait(120)

    async def cancel_at_the_stall():
        async with agent.a_stream_invoke("Hello") as stream:
            assert (await anext(stream)).delta == "OK"
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.1)

    released, agent = threading.Event(), agent_on(server)
    monkeypatch.setattr(server, "stream", stalling)
    asyncio.run(asyncio.wait_for(cancel_at_the_stall(), 60))
    released.set()
    assert (column(agent.agent, "status"), agent.memory.count()) == (["cancelled"], 0)
