"""Compatible servers, ready clients, keys, and a provider of one's own."""

import asyncio
import gc
import json
import pickle
from itertools import pairwise

import anthropic
import boto3
import openai
import pytest
from botocore.config import Config
from google import genai
from google.oauth2.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

from pixagent import Agent, InvalidInput, Model, Price, ProviderError, ToolCall, Usage
from pixagent.messages import Reply, Text
from pixagent.models import AnthropicModel, BedrockModel, GeminiModel, OllamaModel, OpenAIChatModel
from pixagent.models.sse import DONE, Events
from tests.support.claude_servers import AnthropicServer
from tests.support.gemini_servers import GeminiServer
from tests.support.helpers import column, order_status, python
from tests.support.loopback import KEY, Fail, Raw, Say, sse
from tests.support.modes import MODES, events
from tests.support.openai_servers import ChatServer, ResponsesServer
from tests.support.servers import SERVERS, agent_on, model_calls, serving, serving_all, thinned

server = serving(*SERVERS)
keyed = serving(ChatServer, ResponsesServer, AnthropicServer, GeminiServer)
posting = serving(ResponsesServer, AnthropicServer)
azure = serving(ChatServer, ResponsesServer)
chat = serving(ChatServer)
servers = serving_all()
mode = thinned(MODES.values())

LOOKUP = ("order_status", {"order_id": "A-1"})


def whole(message, reason="stop"):
    return Raw(json.dumps({"choices": [{"message": message, "finish_reason": reason}]}).encode())


def streamed(*deltas, reason="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": None, "finish_reason": reason}]
    frames = [sse({"choices": []}), b": keep-alive\n\n", *(sse({"choices": [choice]}) for choice in choices)]
    return Raw(b"".join([*frames, sse("[DONE]")]), "text/event-stream")


def call(order_id, **fields):
    return {"function": {"name": "order_status", "arguments": json.dumps({"order_id": order_id})}, **fields}


def test_a_compatible_server_gets_only_what_all_of_them_know(chat):
    agent = agent_on(chat.play("[1]"), model=chat.model("Qwen/Qwen3-8B"), max_tokens=50)
    assert agent.run("Count.", output_cls=list[int]).output == [1]
    [body] = chat.bodies
    assert body.keys() == {"model", "messages", "max_tokens", "response_format"}
    assert "strict" not in body["response_format"]["json_schema"]
    assert [message["role"] for message in body["messages"]] == ["system", "user"]
    assert "fits this schema" in body["messages"][0]["content"]


@pytest.mark.parametrize(
    "line",
    [
        streamed({"tool_calls": [call("A", index=0, id="a")]}, {"tool_calls": [call("B", index=0, id="b")]}),
        streamed({"tool_calls": [call("A", id="a"), call("B", id="b")]}),
        streamed({"tool_calls": [call("A", index=0), call("B", index=1)]}),
        streamed({"tool_calls": [call("A", index=0, id="a"), call("B", index=1, id="a")]}),
        streamed({"tool_calls": [call("A", index=0)]}, {"tool_calls": [call("B", index=0)]}),
    ],
    ids=["one index", "no index", "no ids", "one id", "one index and no ids"],
)
def test_two_streamed_calls_stay_two(chat, line):
    agent = agent_on(chat.play(line), tools=[order_status])
    assert events(agent, "Where?")[-1].result.text == "OK"
    assert column(agent.tools_table, "arguments") == [{"order_id": "A"}, {"order_id": "B"}]


def test_a_name_repeated_on_every_fragment_is_one_call(chat):
    pieces = ['{"order_id": "', "{", 'A"}', ""]
    fragments = [{"index": 0, "function": {"name": "order_status", "arguments": piece}} for piece in pieces]
    agent = agent_on(
        chat.play(streamed(*({"tool_calls": [each]} for each in fragments))), tools=[order_status]
    )
    events(agent, "Where?")
    assert column(agent.tools_table, "arguments") == [{"order_id": "{A"}]


def test_deepseek_gets_its_reasoning_back_with_each_call(chat):
    chat.play(Say("", [LOOKUP], "Hmm."), Say(calls=[LOOKUP]), Say("[1]", [], "Done."))
    agent = agent_on(chat, model=chat.model("deepseek-chat", dialect="deepseek"), tools=[order_status])
    assert agent.run("Where?", tool_choice="required_first", output_cls=list[int]).output == [1]
    thoughts = [m["reasoning_content"] for m in chat.bodies[2]["messages"] if m["role"] == "assistant"]
    assert thoughts == ["Hmm.", ""]
    assert not chat.bodies[0].keys() & {"tool_choice", "response_format"}


def test_openrouters_reasoning_details_are_joined_and_go_back(chat):
    detail = {"type": "reasoning.text", "index": 0}
    pieces = [{"text": "Hm"}, {"text": "m.", "signature": None}, {"signature": "signed"}]
    thinking = [{"reasoning": piece.get("text"), "reasoning_details": [detail | piece]} for piece in pieces]
    chat.play(streamed(*thinking, {"tool_calls": [call("A", index=0, id="a")]}, reason="tool_calls"))
    events(agent_on(chat, tools=[order_status]), "Where?")
    assert chat.bodies[1]["messages"][2]["reasoning_details"] == [
        detail | {"text": "Hmm.", "signature": "signed"}
    ]


def test_mistrals_thinking_is_not_part_of_the_answer(chat):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    message = {"content": [thinking, {"type": "text", "text": "Hi."}]}
    agent = agent_on(chat.play(whole(message), streamed(message)), model=chat.model("magistral-small"))
    assert agent.chat("Hello") == "Hi."
    assert [(event.type, event.delta) for event in events(agent, "Hello")[:2]] == [
        ("reasoning", "Hmm."),
        ("text", "Hi."),
    ]


def test_only_ollama_may_leave_out_the_finish_reason(chat, monkeypatch):
    lines = whole({"content": "Hi."}, None), streamed({"content": "Hi."}, reason=None)
    with pytest.raises(ProviderError, match="requires_finish_reason=False"):
        agent_on(chat.play(lines[0])).chat("Hello")

    monkeypatch.setenv("OLLAMA_HOST", chat.play(*lines).url.removeprefix("http://"))
    monkeypatch.setattr("tests.support.openai_servers.KEY", "none")
    agent = Agent("local", model="ollama/library/qwen3:8b")
    assert (agent.chat("Hello"), events(agent, "Hello")[-1].result.text) == ("Hi.", "Hi.")
    assert chat.bodies[-1]["model"] == "library/qwen3:8b"
    with pytest.raises(ProviderError, match="closed its stream"):
        chat.play(Say("It has", ending="cut"))
        events(agent, "Hello")


@pytest.mark.parametrize("url", ["box", "box:11434", "http://box:11434/", "http://box:11434/v1/"])
def test_ollamas_address_in_any_form(url):
    assert OllamaModel("qwen3", base_url=url).endpoint == "http://box:11434/v1"


@given(st.data(), st.sampled_from([b"\n", b"\r\n"]))
def test_events_are_the_same_however_the_bytes_arrive(data, line_end):
    sent = [{"a": "é\n🙂"}, {"b": "data: {}"}, {"c": 3}]
    frames = [sse(json.dumps(sent[0], ensure_ascii=False)), b": ping\n\n", sse(sent[1], "named")]
    stream = b"".join([*frames, b'data:{"c":\ndata: 3}\n\n', sse("[DONE]")]).replace(b"\n", line_end)
    at_ends = st.sampled_from([n + 1 for n, byte in enumerate(stream) if byte == 10])
    cuts = [0, *sorted(data.draw(st.sets(st.integers(1, len(stream)) | at_ends))), len(stream)]
    reader = Events()
    got = [event for start, end in pairwise(cuts) for event in reader.feed(stream[start:end])]
    assert got == [*sent, DONE]


def test_azure_through_a_ready_client(azure, mode):
    options = {"azure_endpoint": azure.url, "api_key": KEY, "api_version": "2026-10-01"}
    clients = {"client": openai.AzureOpenAI(**options), "async_client": openai.AsyncAzureOpenAI(**options)}
    azure.play(Say(calls=[LOOKUP]), Fail(500), "Shipped.")
    agent = Agent("support", model=azure.adapter("my-deployment", **clients), tools=[order_status])
    assert mode(agent, "Where?", max_tokens=50).text == "Shipped."
    assert len(model_calls()) == len(azure.bodies) == 3
    assert "max_tokens" not in azure.bodies[0]
    assert ("/deployments/my-deployment/" in azure.paths[0]) == isinstance(azure, ChatServer)
    assert not any(client.is_closed() for client in clients.values())


def on_vertex(server):
    options = {"base_url": server.url, "retry_options": {"attempts": 5}}
    place = {"project": "shop", "location": "europe-west4", "credentials": Credentials(KEY)}
    return GeminiModel(
        "gemini-3.5-flash-lite", client=genai.Client(vertexai=True, http_options=options, **place)
    )


def on_anthropic(server):
    return AnthropicModel("claude-haiku-5-5", client=anthropic.Anthropic(auth_token=KEY, base_url=server.url))


def on_bedrock(server):
    session = boto3.Session(KEY, "dummy-secret", region_name="eu-west-1")
    config = Config(retries={"total_max_attempts": 1})
    client = session.client("bedrock-runtime", endpoint_url=server.url, config=config)
    return BedrockModel("eu.anthropic.claude-haiku-5-5", client=client)


@pytest.mark.parametrize(
    ("name", "ready"), [("gemini", on_vertex), ("anthropic", on_anthropic), ("bedrock", on_bedrock)]
)
def test_one_ready_client_serves_every_mode(servers, name, ready):
    server = servers[name]
    agent = Agent("support", model=ready(server), tools=[order_status])
    for mode in MODES.values():
        server.play(Say("", [LOOKUP], "Hmm."), Fail(500), "Shipped.")
        assert mode(agent, "Where?", conversation_id="c").text == "Shipped."
    assert len(model_calls()) == len(server.bodies) == 12
    with pytest.raises(InvalidInput, match="Pass it as model= again"):
        Agent.load("support").chat("Hello")


def test_vertex_is_not_sent_the_gemini_apis_signatures(servers):
    server = servers["gemini"].play(Say(calls=[LOOKUP]))
    Agent("support", model=server.as_provider(), tools=[order_status]).tool_call("Where?")
    Agent("support", model=on_vertex(server), tools=[order_status]).tool_call("Thanks.")
    assert "/projects/shop/locations/europe-west4/" in server.paths[-1]


def test_a_server_named_in_code_gets_nothing_from_the_environment(keyed, monkeypatch):
    keys = (
        "OPENAI_API_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN GEMINI_API_KEY"
    )
    for name in keys.split():
        monkeypatch.setenv(name, "dummy-private")
    headers = "X-Gateway: dummy-private\nauthorization: Bearer dummy-private\nx-api-key: dummy-private"
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, headers)
    with pytest.raises(ProviderError, match="needs its own key"):
        agent_on(keyed, model=keyed.model(api_key=None)).chat("Hello")
    keyed.rejections.pop()
    assert asyncio.run(agent_on(keyed).a_chat("Hello")) == "OK"
    assert "dummy-private" not in json.dumps(keyed.headers)


def test_a_key_that_ends_with_a_line_break(server):
    assert agent_on(server, model=server.model(api_key=f"{KEY}\n")).chat("Hello") == "OK"


def test_the_same_in_the_environment(keyed, monkeypatch):
    name = keyed.as_provider()
    monkeypatch.setenv(keyed.adapter.key_variable, f"{KEY}\n")
    assert Agent("support", model=name).chat("Hello") == "OK"


def test_a_missing_key_names_its_variable(keyed, monkeypatch, tmp_path):
    name = keyed.as_provider()
    monkeypatch.delenv(keyed.adapter.key_variable)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InvalidInput, match=f"Set {keyed.adapter.key_variable}"):
        Agent("support", model=name).chat("Hello")


@pytest.mark.parametrize(
    "option",
    [{"api_key": "sk-abc…"}, {"timeout": None}, {"base_url": "localhost:8000"}, {"dialect": "x"}],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InvalidInput, match=f"^{min(option)} must") as failure:
        OpenAIChatModel("small", **option)
    assert "sk-abc" not in str(failure.value)


def run_and_abandon(coroutine):
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.close()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("run", [asyncio.run, run_and_abandon])
def test_one_event_loop_after_another_logs_no_error(posting, run, caplog):
    async def chat():
        answer = await agent.a_chat("Hello")
        gc.collect(1)
        await asyncio.sleep(0)
        return answer

    agent = agent_on(posting)
    assert [run(chat()) for _ in range(3)] == ["OK"] * 3
    assert caplog.messages == []
    assert pickle.loads(pickle.dumps(agent)).chat("Hello") == "OK"


class Parrot(Model):
    name = "parrot/grey"
    price = Price(input=1, output=2)
    refuses = frozenset({"forced_tools"})
    is_awake = False

    def complete(self, request):
        if not self.is_awake:
            self.is_awake = True
            raise ProviderError("Asleep.", "unavailable", retry_after=0)
        assert request.tool_choice == "auto"
        results = request.messages[-1].results
        return Reply((Text(results[0].text) if results else ToolCall(*LOOKUP),), usage=Usage(100, 10))


def test_a_provider_of_ones_own_needs_one_method(mode):
    result = mode(
        Agent("support", model=Parrot(), tools=[order_status]), "Where?", tool_choice="required_first"
    )
    assert json.loads(result.text) == order_status("A-1")
    assert result.usage == Usage(200, 20, cost_usd=pytest.approx(240e-6))
    assert model_calls()["error"] == ["Asleep.", None, None]


@pytest.mark.parametrize(
    "reply",
    ["Hi.", None, Reply(("Hi.",)), Reply(Text("Hi.")), Reply((), "done")],
    ids=["str", "None", "str part", "no tuple", "reason"],
)
def test_a_provider_that_gives_no_proper_reply_is_told_so(reply, mode):
    class Careless(Model):
        name = "careless/1"

        def complete(self, request):
            return reply

    agent = Agent("support", model=Careless())
    with pytest.raises(ProviderError, match=r"Reply\(\(Text"):
        mode(agent, "Hello")
    assert (agent.memory.count(), len(model_calls())) == (0, 1)


@pytest.mark.slow
def test_a_preset_imports_no_other_sdk(server):
    preset = server.as_provider().partition("/")[0].removesuffix("-chat")
    code = """
        import importlib, sys
        Agent = importlib.import_module(f"pixagent.{sys.argv[1]}").Agent
        Agent("support", model=sys.argv[2] or None).chat("Hello")
        print(*(name for name in ("openai", "anthropic", "botocore", "google.genai") if name in sys.modules))
    """
    model = server.model().name if isinstance(server, ChatServer) else ""
    assert python(code, preset, model) == {"bedrock": "botocore", "gemini": "google.genai"}.get(
        preset, preset
    )
    assert server.model().model_id in json.dumps([server.bodies, server.paths])


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["", "gc.disable()", "gc.freeze()"])
def test_our_imports_leave_the_garbage_collector_as_it_was(setting):
    code = f"""
        import gc
        held = [[] for _ in range(20_000)]
        {setting}
        state = lambda: (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 10_000)
        before = state()
        from pixagent.models import OpenAIModel
        OpenAIModel("small", base_url="http://127.0.0.1/v1").client()
        print(state() == before)
    """
    assert python(code) == "True"
