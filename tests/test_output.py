"""Typed output."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Literal, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from pixagent import Agent, InvalidInput, InvalidOutput, MockModel, ProviderError, ToolCall, tool
from tests.support.helpers import LOOKUP, column, order_status, said


class Order(BaseModel):
    order_id: str
    items: int = Field(gt=0)


@dataclass
class Delivery:
    day: date
    fee: Decimal


class Point(TypedDict):
    x: int


class Mood(Enum):
    GLAD = "glad"


class Node(BaseModel):
    children: list["Node"]


ORDER = Order(order_id="A-1", items=2)
JSON = ORDER.model_dump_json()


def test_the_result_is_typed_and_stored_as_json(build, mode):
    agent = build([LOOKUP, JSON], tools=[order_status])
    result = mode(agent, "Where?", output_cls=Order, turn_id="t")
    assert (result.output, result.structured_data, result.text) == (ORDER, [ORDER], JSON)
    assert column(agent.memory, "content") == ["Where?", JSON]
    assert [request.output_schema["required"] for request in agent.model.requests] == [
        ["order_id", "items"]
    ] * 2
    assert mode(agent, "Where?", output_cls=Order, turn_id="t") == result
    assert agent.turn("t").requests() == agent.model.requests


@pytest.mark.parametrize(
    ("cls", "reply", "output"),
    [
        (Delivery, '{"day": "2027-01-04", "fee": "4.10"}', Delivery(date(2027, 1, 4), Decimal("4.10"))),
        (Point, '{"x": 1}', {"x": 1}),
        (list[Order], f'{{"value": [{JSON}]}}', [ORDER]),
        (list[int], "[1, 2]", [1, 2]),
        (dict[str, int], '{"value": {"value": 1}}', {"value": 1}),
        (Order | Point, '{"value": {"x": 1}}', {"x": 1}),
        (Order | None, '{"value": null}', None),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
        (Mood, '{"value": "glad"}', Mood.GLAD),
        (bool, '{"value": false}', False),
        (Node, '{"value": {"children": [{"children": []}]}}', Node(children=[Node(children=[])])),
        (Order, f"Here it is:\r\n```JSON\r\n{JSON}\r\n```\r\nEnjoy.", ORDER),
        (Order, f"```json {JSON}```", ORDER),
        (str, '```json\n{"value": "Run ```ls``` now"}\n```', "Run ```ls``` now"),
        (str, '{"value": "a\\u0000b"}', "a\ufffdb"),
    ],
)
def test_any_type_that_json_can_carry(cls, reply, output):
    agent = Agent("reader", model=MockModel([reply]), output_cls=cls, output_retries=0)
    result = agent.run("Read it.")
    assert result.output == output == agent.resume(result.turn_id).output
    assert agent.model.requests[0].output_schema["type"] == "object"


@given(st.lists(st.text(st.sampled_from('a`"\\\n {}[é😀'))), st.booleans())
def test_any_strings_come_back_as_they_were_sent(strings, is_fenced):
    reply = json.dumps({"value": strings}, indent=1)
    agent = Agent("reader", model=MockModel([f"```json\n{reply}\n```" if is_fenced else reply]))
    assert agent.run("Read it.", output_cls=list[str]).output == strings


def test_an_invalid_reply_goes_back_with_its_errors(build, mode):
    agent = build(["Two items.", '{"order_id": "A-1", "items": 0}', JSON, "Fine."], output_cls=Order)
    assert mode(agent, "Read it.", conversation_id="c").output == ORDER
    assert "not JSON" in said(agent.model.requests[1])[-1]
    assert "items: Input should be greater than 0" in said(agent.model.requests[2])[-1]

    assert agent.chat("Thanks.", conversation_id="c") == "Fine."
    assert said(agent.model.requests[3]) == ["Read it.", JSON, "Thanks."]
    assert agent.model.requests[3].output_schema is None


def test_retries_are_bounded_and_a_resumed_turn_gets_them_anew(build, mode):
    agent = build(["{}", "{}", "{}", JSON], output_cls=Order, output_retries=1)
    with pytest.raises(InvalidOutput, match="order_id: Field required") as raised:
        mode(agent, "Read it.")
    assert (len(agent.model.requests), agent.memory.count()) == (2, 0)
    assert agent.resume(raised.value.turn_id).output == ORDER


def test_an_end_tool_must_give_the_type_too(build, mode):
    @tool(end=True)
    def submit(items: int) -> dict:
        return {"order_id": "A-1", "items": items}

    agent = build(
        [ToolCall("submit", {"items": items}) for items in (0, 2)], tools=[submit], output_cls=Order
    )
    result = mode(agent, "Order it.")
    assert (result.output, result.stop_reason, len(result.steps)) == (ORDER, "end_tool", 2)


def test_a_model_that_refuses_a_schema_with_tools_still_gives_a_typed_result(build, mode):
    def model(request):
        if request.tools and request.output_schema:
            return ProviderError(
                "Function calling with a response mime type: 'application/json' is unsupported"
            )
        return JSON if any(message.results for message in request.messages) else LOOKUP

    agent = build(model, tools=[order_status])
    assert mode(agent, "Where?", output_cls=Order).output == ORDER
    assert column(agent.tools_table, "status") == ["ok"]
    assert len(agent.model.requests) == 3
    assert '"order_id"' in said(agent.model.requests[-1])[-1]


@pytest.mark.parametrize("cls", [ORDER, "Order", {"type": "object"}, [Order], MockModel, 3])
def test_what_is_no_type_is_refused(cls):
    with pytest.raises(InvalidInput, match="output_cls must be a type"):
        Agent("reader", model=MockModel()).run("Read it.", output_cls=cls)


class Box(TypedDict):
    weight: float | None


def test_a_typed_dict_and_no_nan():
    agent = Agent("reader", model=MockModel(['[{"weight": NaN}]', '[{"weight": 2}]']))
    assert agent.run("Weigh it.", output_cls=list[Box]).output == [{"weight": 2}]


def test_an_end_tool_may_return_a_model_with_aliases():
    class Person(BaseModel):
        first_name: str = Field(alias="firstName")

    ada = Person(firstName="Ada")
    finish = tool(lambda: ada, name="finish", end=True)
    agent = Agent("reader", model=MockModel([ToolCall("finish")]), tools=[finish], output_cls=Person)
    assert agent.run("Who?").output == ada
