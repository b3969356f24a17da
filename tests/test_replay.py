"""Replaying stored turns with another model or prompt."""

import asyncio
import threading
from dataclasses import replace

import pytest
from pydantic import BaseModel

from pixagent import (
    Agent,
    AgentHooks,
    ApprovalRequired,
    InvalidInput,
    Media,
    MockModel,
    NotFound,
    Price,
    ProviderError,
    ToolCall,
    ToolError,
    tool,
)
from tests.support.helpers import LOOKUP, column, dump, order_status, said, told
from tests.support.loopback import Say

PICTURE = Media("image/png", b"not really a picture")


class Ticket(BaseModel):
    priority: int


def ids(agent):
    return column(agent.agent, "turn_id")


@pytest.mark.parametrize("is_async", [False, True])
def test_the_new_model_gets_the_original_requests_and_nothing_is_run_or_written(build, db, is_async):
    ran = []

    def order_status(order_id: str) -> dict:
        ran.append(order_id)
        return {"status": "shipped", "photos": [PICTURE]}

    script = ["Hello.", replace(LOOKUP, id="one"), "It shipped.", "Bye."]
    agent = build(script, tools=[order_status], n_latest_messages=2, max_tokens=99)
    agent.chat("Hi.", attachments=[PICTURE], system_prompt="Be terse.", model_kwargs={"temperature": 0})
    agent.tool_call("Where is it?")
    agent.chat("Thanks.")
    before, new = dump(db), MockModel([*script[:-1], "Farewell."], name="mock/new")

    rows = (
        asyncio.run(agent.a_replay(ids(agent), model=new))
        if is_async
        else agent.replay(ids(agent), model=new)
    )

    def essence(model):
        return [replace(request, reusable=False) for request in model.requests]

    assert essence(new) == essence(agent.model)
    assert (ran, dump(db)) == (["A-1"], before)
    assert rows["changed"] == [False, False, True]
    assert (rows[2]["old_answer"], rows[2]["new_answer"]) == ("Bye.", "Farewell.")
    assert (rows[1]["old_model"], rows[1]["new_model"]) == ("mock/model", "mock/new")
    assert (
        rows[1]["old_calls"] == rows[1]["new_calls"] == [{"name": LOOKUP.name, "arguments": LOOKUP.arguments}]
    )


def test_tokens_and_cost_stand_side_by_side(build):
    agent = build(model=MockModel(["one two three four"], price=Price(10, 100)))
    agent.chat("Count.")
    [row] = agent.replay(agent.agent, model=MockModel(["one"], price=Price(1, 10)), system_prompt="Short.")
    [turn] = agent.agent.collect()
    assert (row["old_input_tokens"], row["old_cost_usd"]) == (turn["input_tokens"], turn["cost_usd"])
    assert (row["new_input_tokens"], row["new_output_tokens"]) == (2, 1)
    assert row["new_cost_usd"] == pytest.approx(12e-6)


def test_a_call_gets_only_the_result_of_the_same_call(build):
    counts = iter(range(10))

    def stock(sku: str, depot: str = "north") -> int:
        if sku == "gone":
            raise ToolError("No such item.")
        return next(counts)

    a, gone, other = (ToolCall("stock", {"sku": sku}) for sku in ("a", "gone", "other"))
    agent = build([[a, a, gone], "Done."], tools=[stock])
    turn = agent.run("Count.").turn_id
    new = MockModel([[gone, ToolCall("stock", {"depot": "north", "sku": "a"}), a, a, other], "Done."])

    [row] = agent.replay(turn, model=new)

    *known, unknown = told(new.requests[1])
    assert [(result.text, result.is_error) for result in known] == [
        ("No such item.", True),
        ("0", False),
        ("1", False),
        ("1", False),
    ]
    assert unknown.is_error
    assert '{"sku":"a"}' in unknown.text
    assert row["unrecorded_calls"] == [{"name": "stock", "arguments": {"sku": "other"}}]
    assert next(counts) == 2


def test_no_approval_hook_critic_or_fallback_takes_part(build):
    seen = []

    class Watch(AgentHooks):
        def before_step(self, context):
            seen.append(context.step_index)

    critic = build(['{"approved": true, "feedback": ""}'], name="critic")
    spare = MockModel(["Spare."])
    gated = tool(order_status, approval=True)
    agent = build(
        [LOOKUP, "Done."], tools=[gated], hooks=Watch(), critic=critic, fallback_models=[spare], max_retries=0
    )
    with pytest.raises(ApprovalRequired) as paused:
        agent.run("Go.")
    turn = agent.approve(paused.value.turn_id).turn_id
    seen.clear()

    assert agent.replay(turn, model=MockModel([LOOKUP, "Again."]))["new_answer"] == ["Again."]
    assert (
        "down" in agent.replay(turn, model=MockModel([ProviderError("down", "unavailable")]))[0]["new_error"]
    )
    assert (seen, spare.requests, len(critic.model.requests)) == ([], [], 1)


def test_a_failure_stays_in_its_row_and_a_failed_turn_can_be_replayed(build):
    agent = build(["Fine.", ProviderError("refused")])
    agent.chat("One.")
    with pytest.raises(ProviderError):
        agent.chat("Two.")
    new = MockModel([ProviderError("no"), "Fine now."])
    first, second = agent.replay(ids(agent), model=new)
    assert (first["new_answer"], first["new_error"]) == (None, "ProviderError: no")
    assert (second["old_error"], second["new_answer"]) == ("ProviderError: refused", "Fine now.")
    assert said(new.requests[1]) == ["One.", "Fine.", "Two."]


def test_the_notice_of_a_rolled_back_turn_is_part_of_the_context(build):
    agent = build([LOOKUP, ProviderError("no"), "Hello."], tools=[order_status])
    with pytest.raises(ProviderError):
        agent.tool_call("Look.")
    agent.chat("Hi.")
    new = MockModel(["Hello."])
    agent.replay(ids(agent)[1], model=new)
    assert new.requests[0].messages == agent.model.requests[-1].messages
    assert len(new.requests[0].messages) == 2


def test_a_sub_agent_is_a_recorded_result_and_a_handoff_ends_the_replay(build):
    expert, billing = build(["42"], name="expert"), build(["Billing here."], name="billing")
    script = [ToolCall("expert", {"input_task": "Think."}), ToolCall("transfer_to_billing")]
    agent = build(script, handoffs=[billing]).can_call(expert)
    result = agent.run("Help.")
    new = MockModel(script)

    [row] = agent.replay(result.turn_id, model=new)

    assert told(new.requests[1])[0].text == "42"
    assert (row["old_answer"], row["new_error"], row["changed"]) == ("[transfer_to_billing]", None, False)
    assert row["old_input_tokens"] == row["new_input_tokens"] < result.usage.input_tokens
    assert len(expert.model.requests) == len(billing.model.requests) == 1


def test_a_loaded_agent_replays_without_its_tools(build, db):
    @tool(end=True)
    def submit(answer: str) -> str:
        return answer.upper()

    agent = build([LOOKUP, ToolCall("submit", {"answer": "yes"})], tools=[order_status, submit])
    turn = agent.run("Shipped?").turn_id
    loaded = Agent.load("support", db)
    for given, answer in (("yes", "YES"), ("no", '{"answer":"no"}')):
        new = MockModel([LOOKUP, ToolCall("submit", {"answer": given})])
        assert loaded.replay(turn, model=new)["new_answer"] == [answer]


def test_a_typed_turn_needs_its_type_and_is_checked_by_it(build):
    agent = build(['{"priority": 1}'])
    turn = agent.run("Triage.", output_cls=Ticket).turn_id
    new = MockModel(['{"priority": "high"}', '{"priority": 2}'])
    with pytest.raises(InvalidInput, match="output_cls=Ticket"):
        agent.replay(turn, model=new)
    assert agent.replay(turn, model=new, output_cls=Ticket)["new_answer"] == ['{"priority": 2}']


def test_appended_history_replays_with_the_past_before_it(build):
    agent = build(n_latest_messages=2)
    texts = ["a", "b", "c", "d", "e", "f", "g"]
    roles = ["user", "assistant"] * 3 + ["assistant"]
    turns = agent.conversation("old").append(
        [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    )
    new = MockModel(["F"])
    [row] = agent.replay(turns[2], model=new)
    assert (said(new.requests[0]), row["old_answer"], row["old_cost_usd"]) == (["c", "d", "e"], "f", None)
    with pytest.raises(InvalidInput, match="asked a model nothing"):
        agent.replay(turns, model=new)


def test_mistakes_are_refused_before_any_request(build):
    agent, new = build(["Hi."]), MockModel()
    agent.chat("Hi.")
    with pytest.raises(NotFound, match="nope"):
        agent.replay([*ids(agent), "nope"], model=new)
    with pytest.raises(TypeError, match="prompt"):
        agent.replay(ids(agent), model=new, prompt="x")
    with pytest.raises(InvalidInput, match="concurrency"):
        agent.replay(ids(agent), model=new, concurrency=0)
    assert (new.requests, len(agent.replay([]))) == ([], 0)


def test_turns_overlap_and_come_back_in_order(build):
    agent = build(lambda request: "old")
    for number in range(6):
        agent.run(str(number))
    meeting = threading.Barrier(3, timeout=30)

    def answer(request):
        meeting.wait()
        return request.messages[-1].text

    assert agent.replay(ids(agent), model=MockModel(answer), concurrency=3)["new_answer"] == list("012345")


def test_a_real_sdk_gets_the_history_but_not_the_old_providers_headers(openai_server):
    secret = {"extra_headers": {"x-key": "dummy-secret"}}
    agent = Agent(
        "support", model=MockModel([LOOKUP, "Shipped.", "Bye."]), tools=[order_status], chat_kwargs=secret
    )
    agent.tool_call("Where?")
    agent.chat("Thanks.")
    openai_server.script.append(Say("Goodbye."))
    [row] = agent.replay(ids(agent)[1], model=openai_server.model())
    assert (row["new_error"], row["new_answer"]) == (None, "Goodbye.")
    assert "shipped" in repr(openai_server.bodies)
    assert "dummy-secret" not in repr([dict(headers) for headers in openai_server.headers])
