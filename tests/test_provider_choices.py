"""`tool_choice` and `output_cls` on all five wire APIs."""

import json
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from pixagent import Agent
from tests.support.claude_servers import AnthropicServer, BedrockServer
from tests.support.helpers import column, order_status
from tests.support.loopback import Fail, Say
from tests.support.modes import MODES
from tests.support.servers import SERVERS, agent_on, serving, thinned

server = serving(*SERVERS)
claude = serving(AnthropicServer, BedrockServer)
mode = thinned(MODES.values())

LOOKUP = ("order_status", {"order_id": "A-1"})
FUNCTIONS = [{"type": "function", "function": {"name": name}} for name in ("order_status", "cancel")]
FLAT = [{"type": "function", "name": name} for name in ("order_status", "cancel")]
# For each provider: none, any tool, one tool, and one of two.
ON_THE_WIRE = {
    "openai-chat": [
        "none",
        "required",
        FUNCTIONS[0],
        {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": FUNCTIONS}},
    ],
    "openai": ["none", "required", FLAT[0], {"type": "allowed_tools", "mode": "required", "tools": FLAT}],
    "anthropic": [
        {"type": "none"},
        {"type": "any"},
        {"type": "tool", "name": "order_status"},
        {"type": "any"},
    ],
    "bedrock": [None, {"any": {}}, {"tool": {"name": "order_status"}}, {"any": {}}],
    "gemini": [
        {"mode": "NONE"},
        {"mode": "ANY"},
        {"mode": "ANY", "allowedFunctionNames": ["order_status"]},
        {"mode": "ANY", "allowedFunctionNames": ["order_status", "cancel"]},
    ],
}


def cancel(order_id: str): ...
def refund(order_id: str): ...


def choice_in(body):
    config = body.get("toolConfig", {})
    return body.get("tool_choice") or config.get("toolChoice") or config.get("functionCallingConfig")


def has_schema(body):
    return 'json_schema"' in json.dumps(body).replace("parameters_json", "") or "responseJson" in json.dumps(
        body
    )


def test_each_choice_is_sent_and_enforced(server, mode):
    agent = Agent("support", model=server.as_provider(), tools=[order_status, cancel, refund])
    choices = ["none", "required_first", ["order_status"], ["order_status", "cancel"]]
    for choice, expected in zip(choices, ON_THE_WIRE[server.adapter.provider], strict=True):
        start = len(server.bodies)
        server.play(Say(calls=[("refund", {"order_id": "A-1"}), LOOKUP]))
        result = mode(agent, "Where?", tool_choice=choice)
        assert (result.text, choice_in(server.bodies[start])) == ("OK", expected)
    allowed = [status == "ok" for status in column(agent.tools_table, "status")]
    assert allowed == [False, False, True, True, False, True, False, True]


def test_a_forced_choice_that_is_refused_is_asked_for_in_words(server):
    server.play(Fail(400, "tool_choice is not supported by this model."), "No need.", Say(calls=[LOOKUP]))
    agent = agent_on(server, tools=[order_status])
    assert agent.run("Where?", tool_choice="required").text == "OK"
    assert "Reply by calling a tool" in json.dumps(server.bodies[1])
    assert column(agent.tools_table, "status") == ["ok"]


def test_a_claude_that_cannot_be_forced_is_never_asked_to_be(claude):
    model = claude.model(claude.model().model_id.replace("haiku-5-5", "sonnet-5-6"))
    claude.play(Say("No need.", [], "Hmm."), Say("", [LOOKUP], "Very well."), Say("Shipped.", [], "Done."))
    agent = agent_on(claude, model=model, tools=[order_status])
    assert agent.run("Where?", tool_choice=["order_status"], conversation_id="default").text == "Shipped."
    assert agent.tool_call("Thanks.") == "OK"


@dataclass
class Parcel:
    status: str
    days: int


def test_a_typed_result_after_tools_and_an_invalid_reply(server, mode):
    server.play(
        Say("", [LOOKUP], "Hmm."), Say('{"days": "x"}', [], "So."), '{"status": "shipped", "days": 2}'
    )
    agent = Agent("support", model=server.as_provider(), tools=[order_status], output_cls=Parcel)
    assert mode(agent, "Where?").output == Parcel("shipped", 2)
    assert list(map(has_schema, server.bodies)) == [True] * 3
    assert column(agent.tools_table, "status") == ["ok"]


def test_a_model_that_refuses_a_schema_beside_tools(server):
    refusal = Fail(400, "Function calling with a response mime type: 'application/json' is unsupported")
    server.play(refusal, Say(calls=[LOOKUP]), '```json\n{"status": "shipped", "days": 2}\n```')
    agent = Agent("support", model=server.as_provider(), tools=[order_status], max_retries=0)
    assert agent.run("Where?", output_cls=Parcel).output == Parcel("shipped", 2)
    assert list(map(has_schema, server.bodies)) == [True, False, False]
    assert column(agent.tools_table, "status") == ["ok"]


def test_an_output_that_is_no_object(server):
    agent = Agent("support", model=server.play('{"value": [{"status": "lost", "days": 9}]}').as_provider())
    assert agent.run("Where?", output_cls=list[Parcel]).output == [Parcel("lost", 9)]
    assert has_schema(server.bodies[0])


class Card(BaseModel):
    kind: Literal["card"]
    digits: Annotated[str, Field(max_length=4)] = "0000"


class Cash(BaseModel):
    kind: Literal["cash"]


class Payment(BaseModel):
    cents: Annotated[int, Field(gt=0)]
    card: Card = Field(description="The card on file.")


class Choice(BaseModel):
    method: Annotated[Card | Cash, Field(discriminator="kind")]


class Tree(BaseModel):
    children: list["Tree"]


class Loose(BaseModel):
    counts: dict[str, int]


@pytest.mark.parametrize(
    "output",
    [
        Payment(cents=5, card=Card(kind="card")),
        Choice(method=Cash(kind="cash")),
        Tree(children=[Tree(children=[])]),
        Loose(counts={"a": 1}),
    ],
    ids=lambda output: type(output).__name__,
)
def test_output_schemas_fit_each_subset(server, output):
    agent = Agent("support", model=server.play(output.model_dump_json()).as_provider())
    assert agent.run("Fill it in.", output_cls=type(output)).output == output

    sent, is_claude = json.dumps(server.bodies), "claude" in agent.model.name
    in_words = is_claude and isinstance(output, Tree | Loose)
    assert ("nothing but JSON" in sent) == in_words
    assert has_schema(server.bodies) != in_words
