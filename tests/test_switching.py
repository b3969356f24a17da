"""One stored thread is valid on every provider, and signatures go back only where they hold."""

import base64
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pixagent import Agent, Media, MockModel, ProviderError, ToolCall, ToolError, tool
from pixagent.messages import Reasoning
from tests.support.claude_servers import AnthropicServer, BedrockServer
from tests.support.gemini_servers import GeminiServer
from tests.support.helpers import column, order_status, python
from tests.support.loopback import Fail, Raw, Say
from tests.support.modes import MODES
from tests.support.openai_servers import ResponsesServer
from tests.support.samples import MP4, PDF, PNG, WAV
from tests.support.servers import SERVERS, agent_on, model_calls, name_of, serving, serving_all, thinned

servers = serving_all()
claude = serving(AnthropicServer, BedrockServer)
signer = serving(ResponsesServer, AnthropicServer, BedrockServer, GeminiServer)
gemini = serving(GeminiServer)
mode = thinned(MODES.values())

NAMES = list(map(name_of, SERVERS))
LOOKUP = ("order_status", {"order_id": "A-1"})


def thinking_lookup(number):
    return Say("Looking.", [LOOKUP, LOOKUP], f"Thought {number}a."), Say(
        "Shipped.", [], f"Thought {number}b."
    )


def thoughts_in(body):
    return [word[:2] for word in json.dumps(body).split("Thought ")[1:]]


@pytest.mark.parametrize("pair", list(itertools.permutations(NAMES, 2)), ids=" to ".join)
def test_a_thread_moves_to_another_provider_and_back(servers, pair):
    first, second = (servers[name] for name in pair)
    agent_on(first.play(*thinking_lookup(1)), tools=[order_status]).tool_call("Where?", attachments=[PNG])
    agent_on(second.play(*thinking_lookup(2)), tools=[order_status], evolve=True).tool_call("And now?")
    agent = agent_on(first, tools=[order_status], evolve=True)
    agent.tool_call("Thanks.")

    told = [("user", "Where?"), ("assistant", "Looking."), ("assistant", "Shipped."), ("user", "And now?")]
    assert second.texts(second.bodies[0]) == told
    sent = json.dumps(second.bodies[0])
    assert (sent.count("shipped"), sent.count(base64.b64encode(PNG).decode())) == (2, 1)
    assert thoughts_in(second.bodies[0]) == []
    assert thoughts_in(first.bodies[-1]) == {"chat": ["1a"], "gemini": []}.get(pair[0], ["1a", "1b"])
    assert column(agent.agent, "model") == [server.model().name for server in (first, second, first)]


MEDIA = {"png": PNG, "pdf": PDF, "wav": WAV, "mp4": MP4, "text": b"a,b\n1,2\n"}
TYPES = {
    "png": "image/png",
    "pdf": "application/pdf",
    "wav": "audio/wav",
    "mp4": "video/mp4",
    "text": "text/csv",
}


@tool(name="1.fetch")
def fetch(kind: str):
    if kind == "error":
        raise ToolError("No route.")
    return (
        Media(TYPES[kind], MEDIA[kind], name="a.b")
        if kind in MEDIA
        else {"blank": "", "ref": {"$ref": 1}}[kind]
    )


WORDS = st.sampled_from(["", " \n", "Words."])
CALLS = st.tuples(
    st.sampled_from(["1.fetch", "1.fetch", "no such tool!"]),
    st.fixed_dictionaries({"kind": st.sampled_from([*MEDIA, "error", "blank", "ref"])}),
)
TURNS = st.fixed_dictionaries(
    {
        "provider": st.sampled_from([*NAMES, "mistral", "nova", "arn", "mock"]),
        "rounds": st.lists(st.builds(Say, WORDS, st.lists(CALLS, min_size=1, max_size=3), WORDS), max_size=2),
        "answer": st.builds(Say, WORDS, reasoning=WORDS),
        "attached": st.lists(st.sampled_from(list(MEDIA)), max_size=2),
        "n_latest_messages": st.sampled_from([None, None, 0, 1, 2, 3, 5]),
        "system_prompt": st.sampled_from(["Help.", "Help.", "Be brief.", ""]),
        "is_chat": st.booleans(),
    }
)
OTHERS = {
    "mistral": ("chat", "mistral-large"),
    "nova": ("bedrock", "global.amazon.nova-2-lite-v1:0"),
    "arn": ("bedrock", "arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/a1"),
}


@pytest.mark.parametrize("examples", [12, pytest.param(500, marks=pytest.mark.slow)])
def test_any_history_in_any_window_is_accepted(servers, examples):
    places = {name: (server, server.model()) for name, server in servers.items()}
    places |= {name: (servers[api], servers[api].model(model_id)) for name, (api, model_id) in OTHERS.items()}
    places["mock"] = (None, MockModel())
    agents = {
        name: Agent("support", model=model, tools=[fetch], evolve=True) for name, (_, model) in places.items()
    }
    threads = map(str, itertools.count())

    def script(server, model, lines):
        if server:
            server.play(*lines)
            return
        for say in lines:  # ids that repeat, and that no provider takes
            calls = [ToolCall(*call, id=f"call_{n}|{'fc' * 40}") for n, call in enumerate(say.calls)]
            model.script.append([Reasoning("Hmm.", {"signature": "ours"}), say.text, *calls])

    @settings(max_examples=examples)
    @given(st.lists(TURNS, min_size=2, max_size=6))
    def check(turns):
        thread = next(threads)
        for server in servers.values():  # what an example that failed has left
            server.rejections.clear()
            server.script.clear()
        for number, turn in enumerate(turns):
            (server, model), agent = places[turn["provider"]], agents[turn["provider"]]
            script(server, model, [*(() if turn["is_chat"] else turn["rounds"]), turn["answer"]])
            media = [Media(TYPES[kind], MEDIA[kind]) for kind in turn["attached"]]
            options = {name: turn[name] for name in ("n_latest_messages", "system_prompt")}
            options["attachments"] = [item for item in media if not model.objection_to(item)]
            call = agent.chat if turn["is_chat"] else agent.tool_call
            assert call(f"Question {number}.", conversation_id=thread, **options) == turn["answer"].text
            assert not (server and server.rejections)
            if server and turn["n_latest_messages"] is None:
                assert all(f"Question {n}." in json.dumps(server.bodies[-1]) for n in range(number + 1))

    check()


def test_openais_ids_are_mapped_in_pairs_and_its_reasoning_is_left_out(servers):
    reasoning = {"type": "reasoning", "id": "rs_1", "encrypted_content": "sealed", "summary": []}
    call = {"type": "function_call", "id": "fc_2", "call_id": "call_1|fc_2", "name": "order_status"}
    reply = {"status": "completed", "output": [reasoning, call | {"arguments": json.dumps(LOOKUP[1])}]}
    servers["responses"].play(Raw(json.dumps(reply).encode()))
    ending = tool(end=True)(order_status)
    agent_on(servers["responses"], tools=[ending]).tool_call("Where?")
    agent_on(servers["anthropic"], tools=[ending], evolve=True).tool_call("Thanks.")

    [[use], [result]] = [message["content"] for message in servers["anthropic"].bodies[0]["messages"][1:3]]
    assert use["id"] == result["tool_use_id"] != "call_1|fc_2"
    assert "sealed" not in json.dumps(servers["anthropic"].bodies)


def test_claude_gets_its_thinking_back_while_the_prefix_holds(claude, db):
    agent = agent_on(claude.play(*thinking_lookup(1), *thinking_lookup(2)), tools=[order_status], db=db)
    agent.tool_call("Where?", attachments=[PNG])
    agent_on(claude, tools=[order_status], db=db).tool_call("And now?")
    assert thoughts_in(claude.bodies[-1]) == ["1a", "1b", "2a"]


def test_claude_under_a_sliding_window(claude):
    agent = agent_on(claude, tools=[order_status], n_latest_messages=4)
    for number in range(1, 6):
        claude.play(*thinking_lookup(number))
        agent.tool_call(f"Question {number}.")
    assert thoughts_in(claude.bodies[5]) == ["1a", "1b", "2a", "2b", "3a"]
    assert thoughts_in(claude.bodies[9]) == ["5a"]


@pytest.mark.parametrize(
    "interrupt",
    [
        lambda agent: agent.tool_call("Again.", system_prompt="Be terse."),
        lambda agent: agent.chat("Again."),
        lambda agent: agent.run("Again.", conversation_id="default", extra_tools=[fetch]),
    ],
    ids=["another prompt", "chat", "more tools"],
)
def test_claude_after_one_turn_with_another_prefix(claude, interrupt):
    agent = agent_on(claude.play(*thinking_lookup(1), Say("Yes.", [], "Thought 2a.")), tools=[order_status])
    agent.tool_call("Where?")
    interrupt(agent)
    assert thoughts_in(claude.bodies[-1]) == []
    assert "shipped" in json.dumps(claude.bodies[-1])
    agent.tool_call("Thanks.")
    assert thoughts_in(claude.bodies[-1]) == ["1a", "1b"]


def test_signatures_of_another_account_are_dropped_once_refused(signer):
    agent = agent_on(signer.play(*thinking_lookup(1), "Yes."), tools=[order_status], max_retries=0)
    agent.tool_call("Where?")
    signer.account = "second"
    assert agent.tool_call("Really?") == "Yes."
    assert signer.rejections.pop() in model_calls()[2]["error"]


@pytest.mark.parametrize("name", ["anthropic", "gemini"])
def test_a_paused_reply_is_continued(servers, name, mode):
    agent = agent_on(servers[name].play(Say("It has ", stop="paused"), "shipped."))
    assert mode(agent, "Where?", conversation_id="default").text == "It has shipped."
    agent.chat("Thanks.")
    assert servers[name].texts(servers[name].bodies[-1])[1] == ("assistant", "It has shipped.")


@pytest.mark.parametrize("name", ["anthropic", "bedrock", "gemini"])
def test_a_malformed_reply_is_discarded_and_asked_for_again(servers, name, mode):
    agent = agent_on(servers[name].play(Say(calls=[LOOKUP], stop="malformed")), tools=[order_status])
    assert mode(agent, "Where?").text == "OK"
    assert (model_calls()["stop_reason"], agent.tools_table.count()) == (["malformed", "stop"], 0)


@pytest.mark.parametrize("is_new_process", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_geminis_signature_outlives_a_restart(gemini, db, is_new_process):
    agent = agent_on(gemini.play(Say(calls=[LOOKUP]), Fail(400), "Shipped."), tools=[order_status], db=db)
    with pytest.raises(ProviderError):
        agent.run("Where?", turn_id="t")
    if is_new_process:
        code = """
            import sys
            from pixagent import Agent
            from pixagent.models import GeminiModel
            from tests.support.helpers import order_status
            from tests.support.loopback import KEY
            db, url = sys.argv[1:]
            model = GeminiModel("gemini-3.5-flash-lite", base_url=url, api_key=KEY)
            Agent("support", model=model, tools=[order_status], db=db).resume("t")
        """
        python(code, db, gemini.url)
    else:
        agent_on(gemini, tools=[order_status], db=db).resume("t")
    [call] = gemini.bodies[2]["contents"][1]["parts"]
    assert base64.b64decode(call["thoughtSignature"]) == gemini.signature()
    assert column(agent.memory, "content") == ["Where?", "Shipped."]
