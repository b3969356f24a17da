"""Prices, and asking for prompt caching."""

import json

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from pixagent import Agent, InvalidInput, Price, Usage
from pixagent.models import AnthropicModel, BedrockModel, GeminiModel, OpenAIChatModel, OpenAIModel
from tests.support.claude_servers import AnthropicServer, BedrockServer
from tests.support.helpers import column, order_status
from tests.support.loopback import Raw, Say
from tests.support.openai_servers import ChatServer
from tests.support.servers import SERVERS, agent_on, model_calls, serving

server = serving(*SERVERS)
chat = serving(ChatServer)
claude = serving(AnthropicServer, BedrockServer)
bedrock = serving(BedrockServer)

ADAPTERS = {"openai": OpenAIModel, "anthropic": AnthropicModel, "aws": BedrockModel, "google": GeminiModel}


def listed(usage, model_id, vendor):
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return float(genai_prices.calc_price(counts, model_id, provider_id=vendor).total_price)


def test_each_presets_model_has_its_listed_price(server):
    server.play(Say(calls=[("order_status", {"order_id": "A-1"})]))
    agent = Agent("support", model=server.as_provider(), tools=[order_status])
    usage = agent.run("Where?").usage
    each = listed(Usage(100, 20, 40), agent.model.model_id, agent.model.vendor)
    assert each > 0
    assert model_calls()["cost_usd"] == pytest.approx([each] * 2)
    assert [usage.cost_usd, *column(agent.agent, "cost_usd")] == pytest.approx([2 * each] * 2)


@pytest.mark.parametrize("vendor", ADAPTERS)
def test_our_sum_is_the_librarys_for_every_listed_model(vendor):
    compared = 0
    for listing in get_snapshot().find_provider(None, vendor, None).models:
        for usage in (Usage(1000, 80, 600, 300), Usage(300_000, 80, 250_000, 10_000)):
            if (cost := ADAPTERS[vendor](listing.id).cost(usage)) is not None:
                assert cost == pytest.approx(listed(usage, listing.id, vendor)), listing.id
                compared += 1
    assert compared > 20


def test_an_unknown_price_is_null(chat):
    assert OpenAIModel("no-such-model").cost(Usage(1, 1)) is None
    agent = agent_on(chat)  # any server may call its model gpt-6-luna
    assert agent.run("Hello").usage.cost_usd is None
    assert column(agent.agent, "cost_usd") == [None]


def test_a_known_host_has_its_own_prices():
    usage = Usage(1000, 80)
    model = OpenAIChatModel("mistral-large-latest", base_url="https://api.mistral.ai/v1")
    assert model.cost(usage) == pytest.approx(listed(usage, "mistral-large-latest", "mistral"))


def test_a_price_of_ones_own_outranks_the_list_and_is_stored(chat):
    chat.as_provider()
    Agent("support", model=OpenAIChatModel("gpt-6-luna", price=Price(2, 10, cache_read=1, cache_write=4)))
    chat.play(Say("Hi.", input_tokens=1000, cached_tokens=600, cache_write_tokens=300, output_tokens=80))
    assert Agent.load("support").run("Hello").usage.cost_usd == pytest.approx((200 + 600 + 1200 + 800) / 1e6)


def test_a_reply_without_usage_has_no_count_and_no_price(chat):
    reply = {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}
    agent_on(chat.play(Raw(json.dumps(reply).encode())), model=chat.model(price=Price(1, 1))).chat("Hello")
    assert (model_calls()["input_tokens"], model_calls()["cost_usd"]) == ([None], [None])


@pytest.mark.parametrize(
    "price", [3, {"in": 1}, {"input": "1", "output": 2}, {"input": -1, "output": float("nan")}], ids=str
)
def test_a_bad_price_is_refused(price):
    with pytest.raises(InvalidInput, match="price must be"):
        OpenAIModel("gpt-6-luna", price=price)


def marks(body):
    """Whether the prompt, and whether the whole request, is marked for the cache."""
    prompt = "cache" in json.dumps(body["system"])
    return prompt, "cache_control" in body or "cachePoint" in body["messages"][-1]["content"][-1]


def test_claude_is_asked_to_cache_only_what_will_be_sent_again(claude):
    agent = agent_on(claude, n_latest_messages=2)
    agent.chat("The window can still grow.")
    agent.chat("From here on it slides.")
    agent.chat("A long prompt outlives it.", system_prompt="Be exact. " * 500)
    agent.run("A single question.")
    agent.run("Steps repeat the request.", extra_tools=[order_status])
    expected = [(False, True), (False, False), (True, False), (False, False), (True, True)]
    assert list(map(marks, claude.bodies)) == expected


def test_caching_can_be_turned_off(claude):
    agent_on(claude, model=claude.model(cache=False), tools=[order_status]).tool_call("Hello")
    assert marks(claude.bodies[0]) == (False, False)


def test_other_models_on_bedrock_get_only_the_marks_they_take(bedrock):
    for model_id in ("global.amazon.nova-2-lite-v1:0", "meta.llama4-scout"):
        agent_on(bedrock, model=bedrock.model(model_id), tools=[order_status], evolve=True).tool_call("Hello")
    assert list(map(marks, bedrock.bodies)) == [(True, False), (False, False)]
