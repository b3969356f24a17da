"""Tools in a module whose annotations are all strings."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NewType, NotRequired, TypedDict

import cloudpickle
import pytest
from pydantic import BaseModel, Field

from pixagent import InvalidInput, ToolContext, tool
from tests.support.tooling import Trial

if TYPE_CHECKING:
    from pandas import DataFrame


@tool
def early(order: Later, context: ToolContext) -> DataFrame:
    return order


class Later(TypedDict):
    sku: str
    qty: NotRequired[int]


def test_types_defined_later_or_only_for_checkers():
    assert Trial(early, order={"sku": "a"}).output == {"sku": "a"}
    assert "order.sku" in Trial(early, order={"qty": 1}).refusal


def test_local_types_that_name_each_other():
    from decimal import Decimal

    class Size(enum.Enum):
        LARGE = "l"

    class Line(TypedDict):
        size: Size

    @dataclass
    class Basket:
        lines: list[Line]

    class Order(BaseModel):
        basket: list[Size]

    most, Mode, Sku = 5, Literal["fast"], NewType("Sku", str)

    def buy(
        basket: Basket, order: Order, price: Decimal, mode: Mode, sku: Sku, n: Annotated[int, Field(le=most)]
    ):
        return [basket.lines[0]["size"].name, order.basket[0].name, type(price).__name__]

    arguments = {"basket": {"lines": [{"size": "l"}]}, "order": {"basket": ["l"]}}
    arguments |= {"price": 1, "mode": "fast", "sku": "a"}
    assert Trial(buy, **arguments, n=5).output == ["LARGE", "LARGE", "Decimal"]
    assert "n: " in Trial(buy, **arguments, n=6).refusal


def test_types_of_a_class_body():
    class Shop:
        class Item(BaseModel):
            sku: str

        def sell(self, item: Item):
            return item.sku

        @tool
        def stock(self, item: Item, other: Shop.Item | None = None):
            return item.sku

    assert (
        Trial(Shop().sell, item={"sku": "a"}).output == Trial(Shop().stock, item={"sku": "a"}).output == "a"
    )


def factory():
    class Order(BaseModel):
        sku: str

    def decorated(order: Order):
        return order.sku

    def enclosing(order: Order):
        return isinstance(order, Order)

    def lost(order: Order): ...

    return tool(decorated), enclosing, lost


def test_types_of_a_function_that_has_returned():
    decorated, enclosing, lost = factory()
    assert Trial(decorated, order={"sku": "a"}).output == "a"
    assert Trial(cloudpickle.loads(cloudpickle.dumps(decorated)), order={"sku": "a"}).output == "a"
    assert Trial(enclosing, order={"sku": "a"}).output is True
    with pytest.raises(InvalidInput, match=r"'Order' is not defined.*@tool"):
        Trial(lost)
