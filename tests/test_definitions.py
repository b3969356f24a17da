"""Names, the schema check, evolve, reset, load and subclasses."""

import json
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import pixagent.openai
from pixagent import (
    Agent,
    InvalidInput,
    MockModel,
    NotFound,
    SchemaConflict,
    Tool,
    ToolCall,
    get_table,
    sql,
    tool,
)
from tests.support.helpers import LOOKUP, column, dump, execute, order_status, said


def refund(order_id: str, amount: int = 0):
    """Pay it back."""


def versions(db):
    return [(row["version"], row["is_current"]) for row in get_table("support.config", db)]


def test_another_schema_is_a_conflict_that_changes_nothing(build, db):
    @tool(name="order_status")
    def changed(order_id: int, verbose: bool = False): ...

    def cancel(): ...

    build(["Hi."], tools=[order_status, refund]).chat("Hello")
    before = dump(db)
    with pytest.raises(SchemaConflict, match=r"(?s)evolve=True.*reset=True.*Agent\.load") as caught:
        build(model=MockModel(name="mock/other"), tools=[changed, cancel])

    assert caught.value.differences == [
        "model was mock/model, is now mock/other",
        "tool cancel was added",
        "tool order_status: parameter order_id was string, is now integer",
        "tool order_status: parameter verbose (optional boolean) was added",
        "tool refund was removed",
    ]
    assert all(difference in str(caught.value) for difference in caught.value.differences)
    assert dump(db) == before


class Item(BaseModel):
    sku: str


class Renamed(BaseModel):
    """In other words."""

    sku: str = Field(description="Its code.")


class Counted(Item):
    qty: int


class Tree(BaseModel):
    children: list["Tree"]


def taking(hint):
    def take(value: hint): ...

    return take


def conflicts(old, new):
    Agent("pair", model=MockModel(), tools=[old], db=":memory:", reset=True)
    try:
        Agent("pair", model=MockModel(), tools=[new], db=":memory:")
    except SchemaConflict:
        return True
    return False


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (int | str, str | int, False),
        (Literal["a", "b"], Literal["b", "a"], False),
        (Item, Renamed, False),
        (Tree, Annotated[Tree, "A tree."], False),
        (int, int | None, True),
        (Literal["a"], Literal["a", "b"], True),
        (list[Item], list[Counted], True),
        (dict[str, int], dict[str, str], True),
        (int, Annotated[int, Field(le=5)], True),
        (Annotated[str, Field(pattern="a")], Annotated[str, Field(pattern="b")], True),
    ],
    ids=str,
)
def test_only_what_a_tool_accepts_counts(old, new, expected):
    assert conflicts(taking(old), taking(new)) is expected


@pytest.mark.parametrize(
    ("hint", "spelling"),
    [
        (Literal["a"], {"enum": ["a"], "const": "a", "type": "string", "title": "Value"}),
        (dict, {"type": "object"}),
        (int | None, {"type": ["integer", "null"]}),
        (Decimal, {"anyOf": [{"type": "number"}, {"type": "string", "pattern": "^[0-9.]+$"}]}),
        (Item, {"allOf": [{"$ref": "#/definitions/Item"}], "description": "Older pydantic."}),
    ],
    ids=str,
)
def test_another_pydantics_spelling_is_no_conflict(hint, spelling):
    schema = {"properties": {"value": spelling}, "required": ["value"]}
    schema["definitions"] = {"Item": Item.model_json_schema()}
    assert not conflicts(Tool.from_schema("take", "", schema, print), taking(hint))


def test_wording_and_settings_make_a_version_but_no_conflict(build, db):
    build(tools=[order_status, refund])
    build(tools=[refund, order_status])
    assert versions(db) == [(1, True)]

    reworded = tool(refund, description="Other words.")
    build(["Hi."], tools=[order_status, reworded], system_prompt="New.", max_tokens=9).chat("Hello")
    assert versions(db) == [(1, False), (2, True)]
    build(tools=[order_status, refund])
    assert versions(db) == [(1, True), (2, False)]


def test_evolve_keeps_the_history_and_a_live_handle_keeps_its_version(build, db):
    old = build(["One.", LOOKUP, "Three."], tools=[order_status])
    old.chat("1")
    new = build(model=MockModel(["Two."], name="mock/other"), evolve=True)
    new.chat("2")
    old.tool_call("3")

    assert said(new.model.requests[0]) == ["1", "One.", "2"]
    assert [(turn["config_version"], turn["model"]) for turn in new.agent] == [
        (1, "mock/model"),
        (2, "mock/other"),
        (1, "mock/model"),
    ]
    assert versions(db) == [(1, False), (2, True)]
    with pytest.raises(SchemaConflict):
        build(tools=[order_status])


def test_reset_deletes_this_agents_data_only(build, db):
    for name in ("support", "support_2"):
        build([LOOKUP, f"From {name}!"], name, tools=[order_status]).tool_call("Where?")
    build(system_prompt="Former.", tools=[order_status])
    agent = build(["Fresh."], reset=True)

    assert (agent.memory.count(), agent.agent.count(), agent.tools_table.count()) == (0, 0, 0)
    assert versions(db) == [(1, True)]
    assert "From support!" not in dump(db)
    assert "Former." not in dump(db)
    assert sql("SELECT tool_answer FROM pixagent_tools", db=db)["tool_answer"] == ["From support_2!"]
    assert column(get_table("support_2.config", db), "tools")[0][0]["name"] == "order_status"
    agent.chat("Hello")
    assert column(agent.memory, "seq") == [1, 2]


@pytest.mark.parametrize("mistake", [{"model": "nobody/x"}, {"tools": [print, 1]}, {"max_steps": 0}], ids=str)
def test_a_reset_with_a_mistake_in_it_deletes_nothing(build, db, mistake):
    build(["Hi."]).chat("Hello")
    before = dump(db)
    with pytest.raises(InvalidInput):
        build(reset=True, **mistake)
    assert dump(db) == before


def test_a_live_handle_after_a_reset(build, db):
    old = build(lambda request: "Hi.", system_prompt="Old.")
    old.chat("Before")
    build(reset=True, system_prompt="New.")
    old.chat("After")
    assert [(turn["user_message"], turn["system_prompt"]) for turn in old.agent] == [("After", "Old.")]
    assert Agent.load("support", db).system_prompt == "New."

    build(reset=True, tools=[order_status])
    with pytest.raises(SchemaConflict, match="order_status"):
        old.chat("Too late")
    assert old.agent.count() == 0


def test_load_opens_the_stored_definition(openai_server, db):
    model = openai_server.model()
    options = {
        "n_latest_messages": None,
        "max_tokens": 99,
        "chat_kwargs": {"top_p": 0.5},
        "description": "D.",
    }
    Agent("support", "Stored.", model, tools=[order_status], db=db, **options).chat("Hello")
    loaded = Agent.load("support", db, model=openai_server.model())
    assert loaded.chat("Again") == "OK"

    first, second = openai_server.bodies
    assert [text for _, text in openai_server.texts(second)] == ["Hello", "OK", "Again"]
    assert ("Stored." in str(second), second["top_p"]) == (True, 0.5)
    assert {**first, "input": 0, "messages": 0} == {**second, "input": 0, "messages": 0}
    assert Agent.load("support", db).model.name == model.name
    assert versions(db) == [(1, True)]


def test_load_with_and_without_tools(build, db):
    build(tools=[order_status])
    with pytest.raises(InvalidInput, match=r"Agent\.load\(name, tools="):
        Agent.load("support", db).tool_call("Where?")
    with pytest.raises(InvalidInput, match="Pass it as model="):
        Agent.load("support", db).chat("Hello")
    with pytest.raises(SchemaConflict):
        Agent.load("support", db, tools=[refund])
    with pytest.raises(NotFound, match="Its agents: support"):
        Agent.load("suport", db)
    assert (
        Agent.load("support", db, [order_status], model=MockModel([LOOKUP, "Sent."])).tool_call("?")
        == "Sent."
    )
    assert versions(db) == [(1, True)]


def test_changes_given_to_load_do_not_become_current(build, db):
    build(system_prompt="Stored.")
    Agent.load("support", db, model=MockModel(["Hi."]), system_prompt="Trial.").chat("Hello")
    assert versions(db) == [(1, True), (2, False)]


def test_with_no_model_an_agent_keeps_its_stored_one_or_gets_the_presets():
    preset = pixagent.openai.Agent
    assert preset("new").model.name == preset.default_model
    assert preset("kept", model="org/tuned:v1").model.name == "openai/org/tuned:v1"
    assert preset("kept").model.name == Agent("kept").model.name == "openai/org/tuned:v1"
    with pytest.raises(InvalidInput, match="needs a model"):
        Agent("bare")


@pytest.mark.parametrize("name", ["a", "Help-Desk.v2", "select", "x" * 50, "a.memory"])
def test_names(build, db, name):
    build(["Hi."], name).chat("Hello")
    prefix = name.lower().replace("-", "_").replace(".", "_")
    assert len(execute(db, f"SELECT * FROM {prefix}_memory")) == get_table(f"{name}.memory", db).count() == 2


@pytest.mark.parametrize(
    "name",
    [
        None,
        7,
        "",
        "1a",
        "_a",
        "a b",
        "a\n",
        "a';--",
        "é",
        "x" * 51,
        "pixagent",
        "PixAgent-x",
        "sqlite",
        "pg.a",
    ],
)
def test_a_bad_name_is_refused_before_a_database_is_made(name, tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot name an agent|reserves"):
        Agent(name, model=MockModel())
    assert list(tmp_path.iterdir()) == []


def test_a_name_whose_views_are_taken(build, db):
    build(name="help-desk")
    execute(db, "CREATE TABLE Shop_Tools (id integer)")
    before = dump(db)
    for name, owner in [("Help.Desk", "the agent 'help-desk'"), ("shop", "pixagent did not make")]:
        with pytest.raises(InvalidInput, match=owner):
            build(name=name, reset=True)
    assert dump(db) == before
    assert execute(db, "SELECT id FROM shop_tools") == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "gpt-6-luna"}, "provider/model-id"),
        ({"model": "opnai/gpt-6-luna"}, "opnai.*openai"),
        ({"model": object()}, "name or a Model"),
        ({"system_prompt": 7}, "system_prompt"),
        ({"n_latest_messages": -1}, "n_latest_messages"),
        ({"chat_kwargs": "hot"}, "chat_kwargs"),
        ({"on_tool_error": "ignore"}, "'report' or 'raise'"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        Agent("options", **{"model": MockModel(), "db": ":memory:"} | options)


def test_an_unknown_option_is_named():
    with pytest.raises(TypeError, match="temperature"):
        Agent("support", model=MockModel(), temperature=0)


def test_a_built_agent_cannot_drift_from_its_stored_definition():
    with pytest.raises(AttributeError, match="Build the Agent again"):
        Agent("support", model=MockModel()).system_prompt = "Other."


class Desk(Agent):
    name = "desk"
    system_prompt = "Declared."

    def __init__(self, shop, **options):
        super().__init__(**options)
        self.shop = shop

    @tool
    def opening_hours(self, day: str):
        return f"{self.shop} on {day}"

    @staticmethod
    @tool
    def phone():
        return "555"

    @tool
    def closed(self): ...


class NightDesk(Desk):
    closed = None

    @tool
    def opening_hours(self, day: str):
        return f"{super().opening_hours(day)} night"


def test_a_subclass_declares_its_name_prompt_and_tools(db):
    def model():
        return MockModel([ToolCall("opening_hours", {"day": "Monday"}), "Open."])

    desk, night = Desk("Oslo", model=model(), db=db), NightDesk("Rome", name="night", model=model(), db=db)
    for agent in (desk, night):
        agent.tool_call("When?")

    outputs = sql("SELECT agent, CAST(tool_output AS text) AS output FROM pixagent_tools ORDER BY 1", db=db)
    assert [(row["agent"], json.loads(row["output"])) for row in outputs] == [
        ("desk", "Oslo on Monday"),
        ("night", "Rome on Monday night"),
    ]
    assert night.model.requests[0].system_prompt == "Declared."
    assert [spec.name for spec in night.model.requests[0].tools] == ["opening_hours", "phone"]
    assert [item.name for item in Desk.load("desk", db).tools] == ["closed", "opening_hours", "phone"]
