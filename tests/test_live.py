"""Talks to real models: `pytest -m live`. A provider's requests are billed.

Each provider whose key is set is tested with its preset's model. PIXAGENT_LIVE_MODELS lists more, as
"provider/model-id,...". For a server that speaks OpenAI's APIs, set PIXAGENT_LIVE_BASE_URL and
PIXAGENT_LIVE_MODEL_ID, and PIXAGENT_LIVE_TOOLS=1 if its model can call tools.
"""

import asyncio
import importlib
import os
import pickle

import pytest

from pixagent import Agent, sql
from pixagent.models import OpenAIChatModel, OpenAIModel
from tests.support.helpers import column, python
from tests.support.modes import a_events, events

pytestmark = pytest.mark.live

KEYS = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "bedrock": "AWS_BEARER_TOKEN_BEDROCK",
}


def models():
    """Names, and objects for a server of one's own."""
    presets = [importlib.import_module(f"pixagent.{name}") for name, key in KEYS.items() if os.getenv(key)]
    names = [preset.Agent.default_model for preset in presets]
    names += [name.replace("openai/", "openai-chat/") for name in names if name.startswith("openai/")]
    yield from (*names, *filter(None, os.getenv("PIXAGENT_LIVE_MODELS", "").split(",")))
    if url := os.getenv("PIXAGENT_LIVE_BASE_URL"):
        for adapter in (OpenAIModel, OpenAIChatModel):
            yield adapter(os.environ["PIXAGENT_LIVE_MODEL_ID"], base_url=url)


@pytest.fixture(params=list(models()), ids=lambda model: getattr(model, "name", model))
def live(request):
    """Builds the agent "support". A small local model is held to its likeliest words, to be repeatable."""
    is_local = not isinstance(request.param, str)
    if is_local and "tool" in request.node.name and not os.getenv("PIXAGENT_LIVE_TOOLS"):
        pytest.skip("set PIXAGENT_LIVE_TOOLS=1 if this model can call tools")
    settings = {"temperature": 0} if is_local else {}
    usual = {"chat_kwargs": settings, "tool_kwargs": settings, "max_tokens": 32 if is_local else 4096}
    return lambda **options: Agent("support", "Answer briefly.", request.param, **usual | options)


def test_a_name_told_in_one_process_is_recalled_in_another(live, db):
    live(db=db).chat("Hello, my name is Ada.")
    code = """
        import sys
        from pixagent import Agent
        print(Agent.load("support", sys.argv[1]).chat("What is my name?"))
    """
    answer = python(code, db)
    assert "Ada" in answer
    rows = sql("SELECT * FROM support_memory", db=db)
    assert (rows["role"], rows["content"][-1].strip()) == (["user", "assistant"] * 2, answer)


def test_an_async_turn_and_its_tokens(live):
    agent = pickle.loads(pickle.dumps(live()))
    assert "Paris" in asyncio.run(agent.a_chat("What is the capital of France?"))
    [turn] = agent.agent
    assert min(turn["input_tokens"], turn["output_tokens"]) > 0


@pytest.mark.parametrize("collect", [events, a_events])
def test_a_stream_adds_up_to_the_stored_answer(live, collect):
    agent = live()
    streamed = "".join(event.delta for event in collect(agent, "Name a fruit.") if event.type == "text")
    assert streamed.strip()
    assert column(agent.memory, "content") == ["Name a fruit.", streamed]


def test_an_abandoned_stream_leaves_no_memory(live):
    agent = live()
    with agent.stream_invoke("Count from one to ten in words.", conversation_id="c") as stream:
        next(event for event in stream if event.type == "text")
    assert (column(agent.agent, "status"), agent.memory.count()) == (["cancelled"], 0)
    assert agent.chat("Say hello.", conversation_id="c")


def test_a_tool_is_called_and_its_exchange_is_accepted_as_history(live, mode):
    def parcel_location(order_id: str) -> str:
        """Look up the city where an order is now."""
        return "Tromsø"

    agent = live(tools=[parcel_location])
    result = mode(agent, "Use your tool to find where order A-1 is.", conversation_id="default")
    assert "Troms" in result.text
    assert column(agent.tools_table, "arguments")[0] == {"order_id": "A-1"}
    assert "Troms" in agent.chat("Which city was that?")
