"""Retries, fallbacks and context overflow."""

import socket
import time
from email.utils import formatdate

import pytest

from pixagent import Agent, MockModel, ProviderError, ToolCall
from pixagent.models import OpenAIChatModel
from pixagent.runtime.effects import Sleep
from tests.support.gemini_servers import GeminiServer
from tests.support.helpers import column, order_status, said
from tests.support.loopback import KEY, Fail, Say
from tests.support.modes import events
from tests.support.openai_servers import ChatServer
from tests.support.samples import WAV
from tests.support.servers import SERVERS, agent_on, model_calls, serving, serving_all

server = serving(*SERVERS)
chat = serving(ChatServer)
gemini = serving(GeminiServer)
servers = serving_all()

LOOKUP = ("order_status", {"order_id": "A-1"})
DOWN = ProviderError("It is down.", "unavailable", retry_after=0)


@pytest.fixture
def waits(monkeypatch):
    """The seconds that blocking calls would have slept."""
    seconds = []
    monkeypatch.setattr(Sleep, "run", lambda sleep: seconds.append(sleep.seconds))
    return seconds


def test_only_the_request_is_retried_after_a_tool_has_run(server):
    invoices = []

    def send_invoice(amount: int):
        invoices.append(amount)

    server.play(Say(calls=[("send_invoice", {"amount": 5})]), Fail(500), "Sent.")
    assert agent_on(server, tools=[send_invoice]).tool_call("Bill them.") == "Sent."
    assert invoices == [5]
    assert server.bodies[1] == server.bodies[2]


def test_there_is_one_layer_of_retries_and_it_obeys_retry_after(server, waits):
    server.otherwise = Fail(429, headers={"retry-after": "7"})
    with pytest.raises(ProviderError) as failure:
        agent_on(server).chat("Hello")
    assert (failure.value.kind, failure.value.retry_after) == ("unavailable", 7)
    assert (waits, len(server.bodies), len(model_calls())) == ([7, 7], 3, 3)


def test_the_forms_of_retry_after(chat, waits):
    forms = [{"retry-after-ms": "250"}, {"retry-after": formatdate(time.time() + 59, usegmt=True)}]
    forms += [{"retry-after": value} for value in ("soon", "-5", formatdate(0, usegmt=True))]
    chat.play(*(Fail(503, headers=headers) for headers in forms))
    assert agent_on(chat, max_retries=5).chat("Hello") == "OK"
    assert waits == [0.25, pytest.approx(40, abs=20), 0, 0, 0]


def test_google_gives_its_delay_in_the_body(gemini, waits):
    agent_on(gemini.play(Fail(429, '"retryDelay": "12s"', headers={}))).chat("Hello")
    assert waits == [12]


def test_the_wait_doubles_up_to_a_bound(waits):
    Agent(
        "support", model=MockModel([*[ProviderError("Down.", "unavailable")] * 6, "Hi."]), max_retries=6
    ).chat("Hi")
    assert waits == pytest.approx([0.625, 1.125, 2.125, 4.125, 8, 8], abs=0.125)


def test_a_long_retry_after_goes_straight_to_a_fallback(chat, waits):
    chat.play(Fail(429, headers={"retry-after": "3600"}))
    assert agent_on(chat, fallback_models=[MockModel(["Hi."])]).chat("Hello") == "Hi."
    assert (waits, len(chat.bodies)) == ([], 1)


def test_a_server_that_is_not_running_is_named(waits):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        with pytest.raises(ProviderError, match=f"a server answers at {url}"):
            Agent("support", model=OpenAIChatModel("small", base_url=url)).chat("Hello")
    assert len(waits) == 2


def test_fallbacks_take_over_in_order_in_the_middle_of_a_turn(servers, mode):
    first, second, third = (servers[name] for name in ("anthropic", "responses", "gemini"))
    first.play(Say("", [LOOKUP], "Hmm.")).otherwise = Fail(529)
    second.play(second.spent_quota)
    third.play(Say(calls=[LOOKUP]), "Shipped.")
    agent = agent_on(first, tools=[order_status], fallback_models=[second.model(), third.model()])
    assert mode(agent, "Where?").text == "Shipped."

    names = [server.model().name for server in (first, second, third)]
    assert model_calls()["model"] == [names[0]] * 4 + [names[1]] + [names[2]] * 2
    assert column(agent.agent, "model") == [names[2]]
    first.otherwise = "Back."
    assert mode(agent, "Hello").text == "Back."


def test_a_fallback_gets_the_settings_only_if_it_shares_the_provider(servers):
    first, other = servers["chat"].play(Fail(503), Fail(503)), servers["anthropic"]
    settings = {"temperature": 0, "extra_headers": {"x-gateway-key": "for-the-first-only"}}
    spares = [first.model("gpt-6.1-terra"), other.model()]
    agent = agent_on(first, chat_kwargs=settings, fallback_models=spares, max_retries=0)
    assert agent.chat("Hello", turn_id="t") == "OK"
    assert [body.get("temperature") for body in (*first.bodies, *other.bodies)] == [0, 0, None]
    assert "x-gateway-key" not in other.headers[0]
    assert agent.turn("t").request(1).model_kwargs == {}


@pytest.mark.parametrize("line", [Fail(400), Say("No.", stop="refusal"), Say("It has", ending="broken")])
def test_no_fallback_after_a_bad_request_a_refusal_or_streamed_text(chat, line):
    spare = MockModel(["Hi."])
    with pytest.raises(ProviderError):
        events(agent_on(chat.play(line), fallback_models=[spare]), "Hello")
    assert (len(chat.bodies), spare.requests) == (1, [])


def test_a_fallback_that_cannot_read_the_attachment_is_passed_over(servers):
    spares = [servers["anthropic"].model(), servers["gemini"].play("Silence.").model()]
    agent = Agent("support", model=MockModel([DOWN]), fallback_models=spares, max_retries=0)
    assert agent.chat("What is said?", attachments=[WAV]) == "Silence."
    assert servers["anthropic"].bodies == []


def test_when_all_are_down_the_turn_fails_and_can_be_resumed():
    spare = MockModel([DOWN, DOWN], name="mock/spare")
    model = MockModel([ToolCall(*LOOKUP), DOWN, DOWN, "Shipped."])
    agent = Agent("support", model=model, tools=[order_status], fallback_models=[spare], max_retries=1)
    with pytest.raises(ProviderError) as failure:
        agent.run("Where?")
    assert agent.resume(failure.value.turn_id).text == "Shipped."
    assert (agent.tools_table.count(), len(model_calls())) == (1, 6)


def test_a_loaded_agent_keeps_its_fallbacks_but_not_their_keys(servers, monkeypatch):
    first, second = servers["chat"].play(Fail(503)), servers["gemini"].play("Hi.")
    Agent("support", model=first.as_provider(), fallback_models=[second.as_provider()], max_retries=0)
    assert Agent.load("support").chat("Hello") == "Hi."
    assert second.headers[0]["x-goog-api-key"] == KEY


def test_overflow_halves_the_window_until_it_fits_or_is_empty():
    def at_most(count):
        return lambda request: "OK" if len(request.messages) <= count else ProviderError("Long.", "overflow")

    spare, model = MockModel(), MockModel([*[at_most(5)] * 3, *[at_most(0)] * 5])
    agent = Agent("support", model=model, n_latest_messages=None, fallback_models=[spare])
    agent.conversation().append(
        [{"role": role, "content": str(n)} for n in range(8) for role in ("user", "assistant")]
    )
    agent.chat("Hello")
    assert said(model.requests[-1]) == ["6", "6", "7", "7", "Hello"]

    with pytest.raises(ProviderError) as failure:
        agent.chat("Too much")
    assert (failure.value.kind, said(model.requests[-1]), spare.requests) == ("overflow", ["Too much"], [])
    assert agent.memory.count() == 18


@pytest.mark.parametrize(
    ("fail", "kind"),
    [
        (Fail(400, "This model's maximum context length is 4096 tokens."), "overflow"),
        (Fail(400, "the request exceeds the available context size"), "overflow"),
        (Fail(400, "Prompt contains 40000 tokens, too large for model with 32768 maximum"), "overflow"),
        (Fail(413), "overflow"),
        (Fail(402, "Insufficient Balance"), "quota"),
        (Fail(400, "The response was filtered.", "content_filter"), "refused"),
        (Fail(500, "Jinja Exception: roles must alternate"), "rejected"),
    ],
    ids=["vLLM", "llama.cpp", "Mistral", "proxy", "DeepSeek", "Azure", "template"],
)
def test_other_servers_errors_that_no_retry_would_mend(chat, fail, kind):
    with pytest.raises(ProviderError) as failure:
        agent_on(chat.play(fail)).chat("Hello")
    assert (failure.value.kind, len(chat.bodies)) == (kind, 1)
