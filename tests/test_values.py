"""Any text and any value can be stored, and none makes a later turn fail."""

import enum
import itertools
import json
import math
import sqlite3
from collections import UserString, deque, namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from pixagent import Agent, InvalidInput, MockModel, ToolCall, ToolError, sql, values
from tests.support.helpers import column, dump, execute, said, told
from tests.support.loopback import Say
from tests.support.tooling import Trial, strict_json

AWKWARD = [
    "\0",
    "\udc81",
    "\ud83d",
    "\\u0000",
    "'",
    '"',
    "%s",
    "%",
    ":a",
    "?",
    "\\",
    "\r\n",
    "\ufeff",
    "😀",
    "a",
]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=6).map("x".join)


def stored(text):
    return "".join("\ufffd" if char == "\0" or "\ud800" <= char <= "\udfff" else char for char in text)


def echo(text: str):
    return {text: text}


def fail(text: str):
    raise ToolError(text)


@pytest.mark.parametrize("text", ["a\0b", "x\udc81"], ids=["NUL", "surrogate"])
def test_bad_characters_on_the_wire(openai_server, db, text):
    def leak():
        return text

    openai_server.play(Say(calls=[("leak", {})]), text)
    agent = Agent("support", text, openai_server.model(), tools=[leak], db=db)
    assert agent.tool_call(text) == stored(text)
    assert agent.chat("Later.") == "OK"
    assert column(agent.memory, "content") == [stored(text), stored(text), "Later.", "OK"]
    assert column(agent.tools_table, "tool_output") == [stored(text)]


@settings(max_examples=15)
@given(texts)
def test_any_text_anywhere(db, text):
    text, kept = f"<{text}>", f"<{stored(text)}>"
    calls = [ToolCall("echo", {"text": text}, text), ToolCall("fail", {"text": text}), ToolCall(text, text)]
    model = MockModel([calls, text, RuntimeError(text), "Fine."])
    agent = Agent("any", text, model, tools=[echo, fail], description=text, db=db, reset=True)
    assert agent.tool_call(text, metadata={text: text}, model_kwargs={"stop": text}) == kept
    with pytest.raises(Exception, match="RuntimeError"):
        agent.chat(text, system_prompt=text)
    assert agent.chat("Later.") == "Fine."

    assert said(model.requests[-1]) == [kept, kept, "Later."]
    turn, calls = agent.agent.collect()[0], agent.tools_table.collect()
    assert [turn[name] for name in ("user_message", "agent_response", "system_prompt")] == [kept] * 3
    assert (turn["metadata"], turn["model_kwargs"]) == ({kept: kept}, {"stop": kept})
    assert calls["arguments"] == [{"text": kept}, {"text": kept}, kept]
    assert (calls[0]["tool_output"], calls[1]["error"], calls[2]["tool_name"]) == ({kept: kept}, kept, kept)
    assert agent.memory.where(agent.memory.content == kept).count() == 2
    assert len(sql("SELECT * FROM any_config WHERE system_prompt = :text", {"text": kept}, db)) == 1


def test_a_surrogate_pair_is_its_character(build):
    assert build(["\ud83d\ude00"]).chat("Smile.") == "😀"


def test_ids_are_kept_exactly(build):
    agent = build(lambda request: str(len(request.messages)))
    ids = ["a", "A", "a ", "a%", "a'--", "é", "e\u0301", "1", "01", "😀" * 255]
    assert [agent.chat("Hi.", conversation_id=id, user_id=id, turn_id=id) for id in ids] == ["1"] * len(ids)
    assert column(agent.agent, "user_id") == ids


def test_a_message_past_the_limit_is_refused():
    with pytest.raises(InvalidInput, match="limit is 50,000,000"):
        Agent("support", model=MockModel()).chat("x" * 50_000_001)


class Colour(enum.Enum):
    RED = "red"


class Login(BaseModel):
    at: date
    password: SecretStr


@dataclass
class Box:
    inside: object


class Plain:
    def __str__(self):
        return "plain\0"


class Touchy:
    def __getattr__(self, name):
        raise RuntimeError

    def __str__(self):
        raise RuntimeError


def circle():
    items = [1]
    items.append(items)
    return items


def nested(depth, inside):
    return inside if depth == 0 else [nested(depth - 1, inside)]


def sql_rows():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return [*connection.execute("SELECT 1 AS a"), *execute("sqlite://", "SELECT 2 AS b")]


def cases():
    frame = pd.DataFrame({"sku": ["a", None], "qty": [1.5, math.nan]})
    records = [{"sku": "a", "qty": 1.5}, {"sku": None, "qty": None}]
    return [
        ([None, True, "", "1", "null", "[1]", 0], [None, True, "", "1", "null", "[1]", 0]),
        ([math.nan, math.inf, -math.inf, 0.1], [None, None, None, 0.1]),
        ([2**70, 2**5000], [2**70, hex(2**5000)]),
        ([Decimal("0.10"), Decimal("NaN"), Fraction(1, 3), 1 + 2j], ["0.10", "NaN", "1/3", "1+2j"]),
        ([b"\xff\0", bytearray(b"a")], ["/wA=", "YQ=="]),
        (datetime(2030, 1, 2, 3, tzinfo=UTC), "2030-01-02T03:00:00Z"),
        ([date(2030, 1, 2), timedelta(hours=1)], ["2030-01-02", "PT1H"]),
        ([Colour.RED, UUID(int=0), PurePosixPath("a/b")], ["red", str(UUID(int=0)), "a/b"]),
        ([(1,), {2, 1}, range(2), deque([1]), {"a": 1}.values()], [[1], [1, 2], [0, 1], [1], [1]]),
        ({1: "a", None: "b", (1, 2): "c"}, {"1": "a", "null": "b", "[1,2]": "c"}),
        ({1: "a", "1": "b"}, [["1", "a"], ["1", "b"]]),
        (namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        (sql_rows(), [{"a": 1}, {"b": 2}]),
        (Box(Box(math.nan)), {"inside": {"inside": None}}),
        (Login(at=date(2030, 1, 2), password="hunter22"), {"at": "2030-01-02", "password": "**********"}),
        ([np.float32(0.5), np.int64(1), np.bool_(True), np.array([[np.nan]])], [0.5, 1, True, [[None]]]),
        (np.array(["2030-01-02", "NaT"], "datetime64[ns]"), ["2030-01-02T00:00:00", None]),
        ([frame, frame.set_index("sku"), frame.set_index("sku", drop=False)], [records] * 3),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [[["a", 1], ["a", 2]]]),
        (
            pd.DataFrame({"at": pd.to_datetime(["2030-01-02", None])}),
            [{"at": "2030-01-02T00:00:00"}, {"at": None}],
        ),
        ([pd.Series({"a": 1}), pd.Series([1, 2], ["a", "a"]), pd.NA], [{"a": 1}, [["a", 1], ["a", 2]], None]),
        ([Plain(), UserString("a"), OSError("No."), Touchy()], ["plain\ufffd", "a", "No.", "<Touchy>"]),
        (Login, str(Login)),
        (circle(), [1, "<circular reference>"]),
        (nested(100, 1), nested(64, "<nested too deeply>")),
    ]


def test_a_result_becomes_strict_json_by_the_documented_rule(build, db):
    results, expected = zip(*cases(), strict=True)

    def give(index: int):
        return results[index]

    agent = build(
        [[ToolCall("give", {"index": index}) for index in range(len(results))], "Done."], tools=[give]
    )
    agent.run("Go.")
    rows = execute(db, "SELECT CAST(tool_output AS text) FROM support_tools")
    for want, (text,), result in zip(expected, rows, told(agent.model.requests[1]), strict=True):
        assert strict_json(text) == want
        assert (result.text if isinstance(want, str) else strict_json(result.text)) == want
    assert column(agent.tools_table, "tool_output") == list(expected)


leaves = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | texts.map(stored)
plain = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(texts.map(stored), inner), max_leaves=8
)
keys = (
    texts | st.integers() | st.floats() | st.binary() | st.dates() | st.frozensets(st.integers(), max_size=2)
)
anything = st.recursive(
    keys | st.decimals() | st.timedeltas() | st.datetimes() | st.complex_numbers() | st.builds(object),
    lambda inner: (
        st.lists(inner) | st.dictionaries(keys, inner) | st.builds(Box, inner) | st.iterables(inner)
    ),
    max_leaves=8,
)


@settings(max_examples=15)
@given(plain, anything)
def test_json_is_kept_as_it_is_and_anything_else_becomes_json(db, data, other):
    def give(data):
        return [data, other] if other else [data]

    trial = Trial(give, _db=db, data=data)
    assert trial.output[0] == trial.row["arguments"]["data"] == strict_json(trial.result.text)[0] == data
    assert json.dumps(trial.output, allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize("value", [None, "", "1", "null", 1, 1.5, False], ids=repr)
def test_a_lone_value_keeps_its_type(db, value):
    def give():
        return value

    output = Trial(give, _db=db).output
    assert (output, type(output)) == (value, type(value))


@pytest.mark.slow
def test_an_endless_generator_is_cut_and_marked():
    def endless():
        return itertools.count()

    async def a_endless():
        for number in itertools.count():
            yield number

    for function in (endless, a_endless):
        assert Trial(function).output[values.MAX_ITEMS - 1 :] == [values.MAX_ITEMS - 1, "<more items>"]


@pytest.mark.slow
def test_storage_grows_in_step_with_the_turns(build, db):
    def look(text: str):
        """A long description."""
        return text

    def reply(request):
        return "Answer. " * 20 if request.messages[-1].results else ToolCall("look", {"text": "Text."})

    agent, sizes = (
        build(reply, system_prompt="A long prompt. " * 1000, n_latest_messages=None, tools=[look]),
        [],
    )
    for _ in range(2):
        for _ in range(100):
            agent.tool_call("Question. " * 20)
        sizes.append(len(dump(db)))
    assert len(agent.model.requests[-1].messages) == 199 * 4 + 3
    assert sizes[1] < 2 * sizes[0] < 500_000
    assert dump(db).count("A long prompt.") == 1000
    assert dump(db).count("A long description.") == 1
