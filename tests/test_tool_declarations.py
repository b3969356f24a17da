"""Every ordinary way to write a function makes a tool."""

import asyncio
import enum
import functools
import math
import sys
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NewType, NotRequired, Optional, TypedDict, Unpack
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from pixagent import Agent, InvalidInput, MockModel, Tool, ToolContext, tool
from tests.support.helpers import order_status
from tests.support.tooling import Trial


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Order(BaseModel):
    sku: str
    qty: int


class Point(NamedTuple):
    x: int
    y: int


class Address(TypedDict):
    city: str
    floor: NotRequired[int]


class Office(Address, total=False):
    branches: list["Office"]


@dataclass
class Parcel:
    to: Address
    inside: list["Parcel"] = field(default_factory=list)


@pytest.mark.parametrize(
    ("hint", "sent", "received", "wrong"),
    [
        (int, "3", 3, "three"),
        (float, 1, 1.0, []),
        (bool, True, True, "perhaps"),
        (str | None, None, None, 3),
        (Optional[int], 3, 3, "x"),  # noqa: UP045
        (list[int], [1], [1], ["x"]),
        (set[str], ["a"], {"a"}, "a"),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (dict[int, float], {"1": 2}, {1: 2.0}, {"a": 2}),
        (Literal["a", "b"], "a", "a", "c"),
        (Size, "l", Size.LARGE, "LARGE"),
        (date, "2030-01-02", date(2030, 1, 2), "soon"),
        (timedelta, "PT1H", timedelta(hours=1), "soon"),
        (Decimal, "0.10", Decimal("0.10"), "much"),
        (UUID, str(UUID(int=1)), UUID(int=1), "1"),
        (Path, "a/b", Path("a/b"), 1),
        (NewType("Sku", str), "a", "a", 1),
        (Annotated[int, Field(gt=0)], 1, 1, 0),
        (Order, {"sku": "a", "qty": 1}, Order(sku="a", qty=1), {"sku": "a"}),
        ("list[Order]", [{"sku": "a", "qty": 1}], [Order(sku="a", qty=1)], [{}]),
        (Point, [1, 2], Point(1, 2), [1]),
        (Address, {"city": "Oslo"}, {"city": "Oslo"}, {"floor": 1}),
        (list[Address] | None, [{"city": "Oslo", "floor": "2"}], [{"city": "Oslo", "floor": 2}], [{}]),
        (
            Office,
            {"city": "a", "branches": []},
            {"city": "a", "branches": []},
            {"city": "a", "branches": [{}]},
        ),
        (Parcel, {"to": {"city": "a"}}, Parcel({"city": "a"}), {"to": {"city": "a"}, "inside": [{"to": {}}]}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_arguments_arrive_as_their_types_or_not_at_all(hint, sent, received, wrong):
    got = []

    def take(value: hint):
        got.append(value)

    assert Trial(take, value=sent).output is None
    assert "Invalid arguments: value" in Trial(take, value=wrong).refusal
    assert got == [received]
    assert type(got[0]) is type(received)


def test_the_schema_holds_no_more_than_the_model_needs():
    def find(query: str, limit: int = 5) -> list:
        """Search the shop."""

    spec = Trial(find, query="a").spec
    assert (spec.name, spec.description) == ("find", "Search the shop.")
    assert spec.parameters == {
        "type": "object",
        "properties": {"query": {"type": "string"}, "limit": {"type": "integer", "default": 5}},
        "required": ["query"],
        "additionalProperties": False,
    }


def add(a: int, b: int = 2):
    """Add them."""
    return a + b


async def a_add(a: int, b: int = 2):
    """Add them."""
    await asyncio.sleep(0)
    return a + b


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def scaled(factor: int, a: int, b: int = 2, key: str = ""):
    """Add them."""
    return factor * (a + b)


def by_position(a: int, /, *rest, b: int = 2):
    """Add them."""
    return a + b


class Adder:
    """Add them."""

    def __call__(self, a: int, b: int = 2):
        return a + b

    def method(self, a: int, b: int = 2):
        """Add them."""
        return a + b

    @tool
    def decorated(self, a: int, b: int = 2):
        """Add them."""
        return self(a, b)

    @classmethod
    def of_class(cls, a: int, b: int = 2):
        """Add them."""
        return a + b

    @tool
    @classmethod
    def decorated_of_class(cls, a: int, b: int = 2):
        """Add them."""
        return cls.of_class(a, b)

    static = staticmethod(add)
    decorated_static = tool(staticmethod(add))
    partly = functools.partialmethod(method)


class AsyncAdder(Adder):
    """Outranked."""

    async def __call__(self, a: int, b: int = 2):
        """Add them."""
        return a + b

    def method(self, a: int, b: int = 2):
        return a + b


ADDERS = {
    "function": add,
    "async": a_add,
    "decorator": logged(add),
    "decorated async": logged(a_add),
    "cached": functools.cache(add),
    "partial": functools.partial(scaled, 1, key="hidden"),
    "async partial": functools.partial(a_add),
    "decorated partial": logged(functools.partial(scaled, 1, key="hidden")),
    "partial with wraps": functools.update_wrapper(functools.partial(scaled, 1, key="hidden"), scaled),
    "partial of a tool": functools.partial(tool(scaled), 1, key="hidden"),
    "tool of a tool": tool(tool(a_add), name="plus"),
    "positional only": by_position,
    "object": Adder(),
    "async object": AsyncAdder(),
    "inherited docstring": AsyncAdder().method,
    **{name: getattr(Adder(), name) for name in vars(Adder) if not name.startswith("_")},
}


@pytest.mark.parametrize("kind", ADDERS)
def test_any_callable(kind):
    trial = Trial(ADDERS[kind], a=1)
    assert trial.output == 3
    assert trial.spec.description == "Add them."
    assert trial.properties == {"a": {"type": "integer"}, "b": {"type": "integer", "default": 2}}


def test_a_class_or_a_builtin_is_a_tool_too():
    assert Trial(Order, sku="a", qty="2").output == {"sku": "a", "qty": 2}
    assert Trial(Parcel, to={"city": "a"}).output == {"to": {"city": "a"}, "inside": []}
    assert Trial(math.sqrt, x=4).output == 2


def test_a_tool_can_be_named_and_is_still_its_function():
    named = tool(name="plus", description="Sum.")(add)
    spec = Trial(named, a=1).spec
    assert (spec.name, spec.description, named(1, b=5), Adder().decorated(1)) == ("plus", "Sum.", 6, 3)
    assert Trial(tool(lambda text: text.upper(), name="shout"), text="a").output == "A"


def test_a_tool_keeps_its_options_when_it_is_wrapped_again():
    careful = tool(scaled, name="pay", description="Pay.", approval=True, timeout=5)
    for again in (tool(careful, timeout=9), tool(functools.partial(careful, 1), timeout=9)):
        assert (again.name, again.spec.description, again.approval, again.timeout) == ("pay", "Pay.", True, 9)


def test_generators_give_a_list():
    def count(n: int):
        yield from range(n)

    async def a_count(n: int):
        for number in range(n):
            yield number

    def breaks():
        yield 1
        raise OSError

    assert Trial(count, n=2).output == Trial(a_count, n=2).output == [0, 1]
    assert Trial(breaks).refusal == "The tool failed with OSError."


@pytest.mark.parametrize(
    "parameters",
    [
        "Args:\n    city (str): Where to\n        look.\n\nReturns:\n    Degrees.",
        "Parameters\n----------\ncity : str\n    Where to\n    look.\n\nReturns\n-------\nint",
        ":param city: Where to\n    look.\n:returns: Degrees.",
        "@param city: Where to\n    look.\n@return: Degrees.",
    ],
    ids=["google", "numpy", "sphinx", "epydoc"],
)
def test_docstring_styles(parameters):
    def weather(city: str): ...

    weather.__doc__ = f"Get the weather.\n\nIt is in Celsius.\n\n{parameters}"
    trial = Trial(weather, city="Oslo")
    assert trial.spec.description.split() == ["Get", "the", "weather.", "It", "is", "in", "Celsius."]
    assert trial.properties["city"]["description"].split() == ["Where", "to", "look."]


@pytest.mark.parametrize(
    "text",
    ["Send it.\n\nNote: only once.\n- a: b", "Send it.\n\n:warning: only once", "Mail\n@ada only.", ":", ""],
)
def test_a_docstring_in_no_style_is_kept_whole(text):
    def send(): ...

    send.__doc__ = text
    assert Trial(send).spec.description.split() == text.split()


def test_descriptions_and_defaults_from_annotations():
    def find(
        a: Annotated[str, "Plain."],
        b: Annotated[int, Field(description="Marked.", le=9)] = 1,
        c: int = Field(2, description="Default."),
        d: list[int] = Field(default_factory=list),  # noqa: B008
    ):
        """Find.

        Args:
            a: Outranked.
            d: Noted.
        """
        return [a, b, c, d]

    trial = Trial(find, a="x")
    assert trial.output == ["x", 1, 2, []]
    notes = [item["description"] for item in trial.properties.values()]
    assert notes == ["Plain.", "Marked.", "Default.", "Noted."]


def test_defaults_are_the_functions_own():
    missing, basket = object(), []

    def put(item=missing, into: list = basket, note: str = None, limit: float = math.inf):  # noqa: RUF013
        into.append(note)
        return item is missing and limit == math.inf

    assert Trial(put).output is Trial(put, note=None).output is True
    assert basket == [None, None]


def test_parameters_may_have_names_that_pydantic_uses():
    def odd(schema: str, _id: int, model_config: str, json: bool, p0: int, función: str):
        return [schema, _id, model_config, json, p0, función]

    arguments = {"schema": "s", "_id": 1, "model_config": "m", "json": True, "p0": 0, "función": "f"}
    assert Trial(odd, **arguments).output == list(arguments.values())


def test_other_keywords():
    def tag(item: str, context: ToolContext, key: str, **counts: int):
        return [item, key, counts]

    def ship(**address: Unpack[Address]):
        return address

    bound = functools.partial(tag, key="ours")
    assert Trial(bound, item="a", red="1", p0=2).output == ["a", "ours", {"red": 1, "p0": 2}]
    assert "red" in Trial(bound, item="a", red="x").refusal
    assert "key cannot be set" in Trial(bound, item="a", key=1).refusal
    assert "context cannot be set" in Trial(bound, item="a", context=1).refusal
    assert Trial(ship, city="Oslo").output == {"city": "Oslo"}
    assert "city" in Trial(ship, floor=1).refusal


def test_the_context_is_not_shown_to_the_model():
    def whoami(context: ToolContext, again: "ToolContext | None" = None):
        return [context.agent, again.call_id == context.call_id]

    trial = Trial(whoami)
    assert (trial.properties, trial.output) == ({}, ["trial", True])


def test_a_tool_from_a_json_schema():
    schema = {"properties": {"a": {"type": "integer"}}, "required": ["a"]}
    made = Tool.from_schema("plus", "Add two.", schema, add)
    assert Trial(made, a=1).output == 3
    assert "a: 'x' is not of type 'integer'" in Trial(made, a="x").refusal
    assert Trial(tool(made, name="other"), a=1).spec.parameters == made.spec.parameters


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in 3.12")
def test_type_statements_and_type_parameters():
    scope = {"__name__": __name__}
    exec("type Ids = list[int]\ndef first[T](ids: 'Ids', other: 'T'): return ids[0]", scope)
    assert Trial(scope["first"], ids=["1"], other=None).output == 1


def opaque(lock: asyncio.Lock): ...
def unknown(order: "Nowhere"): ...  # noqa: F821
def prose(order: "an order"): ...  # noqa: F722


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        (lambda: order_status, "must be a list"),
        (lambda: ["order_status"], "must be a function"),
        (lambda: [lambda: 1], "lambda has no name"),
        (lambda: [add, tool(a_add, name="add")], "Two tools are called 'add'"),
        (lambda: [opaque], "'opaque'.*Lock"),
        (lambda: [unknown], "'unknown'.*Nowhere"),
        (lambda: [prose], "'prose'.*an order"),
        (lambda: [Adder.method], "instance"),
        (lambda: [Adder.decorated], "instance"),
        (lambda: [max], "'max'"),
        (lambda: [tool(add, aproval=True)], "no option 'aproval'"),
        (lambda: [tool(add, timeout=0)], "timeout"),
        (lambda: [tool(add, timeout="5")], "timeout"),
        (lambda: [tool("plus")], "name="),
        (lambda: [Tool.from_schema("a", "", {"type": "thing"}, add)], "invalid JSON Schema"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_at_once(tools, cause):
    with pytest.raises(InvalidInput, match=cause):
        Agent("support", model=MockModel(), tools=tools(), db=":memory:", reset=True)


def test_the_same_tool_twice_is_one():
    adder = Adder()
    tools = [add, add, adder.method, adder.method, adder.decorated, adder.decorated]
    assert len(Agent("twice", model=MockModel(), tools=tools, db=":memory:", reset=True).tools) == 3
