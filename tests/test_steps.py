"""Planning, reflection and hooks."""

import asyncio
import json

import pytest

from pixagent import (
    AgentHooks,
    ApprovalRequired,
    InvalidInput,
    Media,
    Plan,
    ProviderError,
    ToolCall,
    ToolError,
    TurnFailed,
)
from tests.support.helpers import LOOKUP, column, order_status, said, told
from tests.support.modes import a_events, events
from tests.support.scenes import REFUND, query, refunder, rows, transfer

CALLS = "SELECT step, purpose, reply FROM pixagent_model_calls WHERE error IS NULL ORDER BY seq"
APPROVED = '{"approved": true, "feedback": ""}'


def plan(*steps):
    return json.dumps({"task": "Find it", "steps": steps})


def rejected(feedback):
    return json.dumps({"approved": False, "feedback": feedback})


def test_plans_are_made_on_time_shown_and_stored_but_not_remembered(build, db, mode):
    script = [plan("look"), LOOKUP, LOOKUP, plan("answer"), "Shipped.", "Bye."]
    agent = build(script, tools=[order_status], planning_interval=2)
    result = mode(agent, "Where?", conversation_id="c")
    assert (result.text, [step.index for step in result.steps]) == ("Shipped.", [1, 2, 3])
    assert [row for row in query(db, CALLS) if row[1] == "plan"] == [
        (1, "plan", script[0]),
        (3, "plan", script[3]),
    ]
    requests = agent.model.requests
    assert (requests[0].tool_choice, requests[0].output_schema["required"]) == ("none", ["task", "steps"])
    assert plan("look") in said(requests[1])
    assert agent.turn(result.turn_id).requests() == requests
    assert column(agent.agent, "output_tokens") == [result.usage.output_tokens]

    agent.chat("Thanks.", conversation_id="c")
    assert said(requests[-1]) == ["Where?", "Shipped.", "Thanks."]


@pytest.mark.parametrize("collect", [events, a_events])
def test_a_plan_is_an_event_even_in_plain_words(build, collect):
    script = [plan("look"), LOOKUP, ["Check.\n\nAnswer.", LOOKUP], "Shipped."]
    agent = build(script, tools=[order_status], planning_interval=1)
    got = collect(agent, "Where?")
    plans = [event for event in got if event.type == "plan"]
    assert plans == [Plan("Find it", ["look"]), Plan("Where?", ["Check.", "Answer."])]
    assert [event.delta for event in got if event.type == "text"] == ["Shipped."]
    assert agent.tools_table.count() == 1


def test_a_resumed_turn_keeps_its_plan(build, mode):
    agent = build([plan("answer"), ProviderError("down"), "Shipped."], planning_interval=5)
    with pytest.raises(ProviderError):
        mode(agent, "Where?", turn_id="t")
    assert mode(agent, "Where?", turn_id="t").text == "Shipped."
    assert agent.model.requests[2] == agent.model.requests[1]


def test_a_specialist_plans_when_it_takes_over(build, db, mode):
    billing = build([plan("answer"), "Paid."], "billing", planning_interval=5)
    assert mode(build([transfer("billing")], "triage", handoffs=[billing]), "Paid?").text == "Paid."
    assert query(db, CALLS)[1] == (2, "plan", plan("answer"))


def test_an_agent_reviews_itself_and_remembers_only_the_final_answer(build, db, mode):
    script = ["Soon.", rejected("Name the day."), "On Monday.", APPROVED]
    agent = build([*script, "Bye.", APPROVED], reflection_rounds=3)
    result = mode(agent, "When?", conversation_id="c")
    assert (result.text, [step.text for step in result.steps]) == ("On Monday.", ["Soon.", "On Monday."])
    assert "Name the day." in said(agent.model.requests[2])[-1]
    assert column(agent.memory, "content") == ["When?", "On Monday."]
    assert query(db, CALLS) == list(zip([1, 1, 2, 2], ["answer", "review"] * 2, script, strict=True))
    assert agent.resume(result.turn_id) == result
    assert agent.turn(result.turn_id).requests() == agent.model.requests

    assert agent.chat("Thanks.", conversation_id="c") == "Bye."
    assert said(agent.model.requests[4]) == ["When?", "On Monday.", "Thanks."]


def test_the_draft_after_the_last_round_is_final(build, mode):
    agent = build(["[1]", "Too short.", "[1, 2]"], reflection_rounds=1, output_cls=list[int])
    assert mode(agent, "Count.").output == [1, 2]
    assert "Too short." in said(agent.model.requests[2])[-1]


def test_a_draft_with_no_step_left_to_redo_it_is_final(build):
    assert build(["Soon."], reflection_rounds=1, max_steps=1).run("When?").text == "Soon."


def test_a_critic_sees_what_the_draft_rests_on(build, db, mode):
    critic = build([rejected("It has shipped."), APPROVED], "critic", reflection_rounds=2)
    writer = build([LOOKUP, "Lost.", "Shipped."], tools=[order_status], critic=critic, reflection_rounds=2)
    thread, receipt = (
        writer.conversation("c", user_id="ada"),
        Media("image/png", url="https://example.com/r.png"),
    )
    thread.append([{"role": "user", "content": "I ordered A-1."}, {"role": "assistant", "content": "Noted."}])
    result = mode(thread, "Where is it?", attachments=[receipt])

    [review] = critic.model.requests[0].messages
    assert all(text in review.text for text in ("I ordered A-1.", "Where is it?", '"shipped"', "Lost."))
    assert [item.url for item in review.media] == [receipt.url]
    assert column(writer.memory, "content")[2:] == ["Where is it?", "Shipped."]
    assert rows(critic.agent, "parent_turn_id", "user_id") == [(result.turn_id, "ada")] * 2
    assert query(db, "SELECT sum(input_tokens) FROM pixagent_turns") == [(result.usage.input_tokens,)]


@pytest.mark.parametrize("has_critic", [True, False])
def test_a_resumed_turn_repeats_no_draft_or_review(build, mode, has_critic):
    script = ["Soon.", rejected("Which day?"), "Monday.", ProviderError("down"), APPROVED]
    critic = build(name="critic") if has_critic else None
    writer = build(lambda _: script.pop(0), critic=critic, reflection_rounds=2)
    if critic:
        critic.model.script.extend([lambda _: script.pop(0)] * 3)
    with pytest.raises(ProviderError) as raised:
        mode(writer, "When?", turn_id="t")
    assert raised.value.turn_id == "t"
    assert (mode(writer, "When?", turn_id="t").text, script) == ("Monday.", [])


def test_a_critics_tool_can_wait_for_approval(build, mode):
    critic = build([REFUND, APPROVED], "critic", tools=[refunder([], approval=True)])
    writer = build(["Soon."], critic=critic)
    with pytest.raises(ApprovalRequired) as raised:
        mode(writer, "When?")
    assert writer.approve(raised.value.turn_id).text == "Soon."


class Recorder(AgentHooks):
    """Half of its hooks are async."""

    def __init__(self, fails_at=None):
        self.seen, self.contexts, self.fails_at = [], [], fails_at

    def note(self, name, context, detail):
        self.seen.append((name, context.step_index, detail))
        self.contexts.append(context)
        if name == self.fails_at:
            raise ValueError("not today")

    def before_step(self, context):
        self.note("before_step", context, context.agent.name)

    async def after_step(self, context, result):
        await asyncio.sleep(0)
        self.note("after_step", context, result.text)

    async def before_tool(self, context, call):
        self.note("before_tool", context, call.name)

    def after_tool(self, context, call, result):
        self.note("after_tool", context, result.text)


def test_hooks_are_called_in_one_order_in_every_mode(build, mode):
    hooks = Recorder()
    agent = build([[REFUND, REFUND, ToolCall("refund")], "Paid."], tools=[refunder([])], hooks=hooks)
    mode(agent, "Refund me.", conversation_id="c", user_id="ada", turn_id="t")
    assert hooks.seen == [
        ("before_step", 1, "support"),
        *[("before_tool", 1, "refund")] * 2,
        *[("after_tool", 1, "refunded 30")] * 2,
        ("after_step", 1, ""),
        ("before_step", 2, "support"),
        ("after_step", 2, "Paid."),
    ]
    context = hooks.contexts[0]
    assert (context.agent, context.task_input) == (agent, "Refund me.")
    assert (context.conversation_id, context.user_id, context.turn_id) == ("c", "ada", "t")


def test_a_hook_can_refuse_a_call(build, mode):
    class Guard(AgentHooks):
        def before_tool(self, context, call):
            raise ToolError("Refunds are closed.")

    paid = []
    agent = build([REFUND, "Sorry."], tools=[refunder(paid, approval=True)], hooks=Guard())
    assert (mode(agent, "Refund me.", tool_choice="required_first").text, paid) == ("Sorry.", [])
    assert told(agent.model.requests[1])[0].text == "Refunds are closed."
    assert rows(agent.tools_table, "status", "error") == [("denied", "Refunds are closed.")]


def test_the_callers_guard_holds_after_a_handoff_to_an_agent_with_hooks(build, mode):
    class Guard(AgentHooks):
        async def before_tool(self, context, call):
            return call.name != "refund"

    paid, own = [], Recorder()
    billing = build([REFUND, "Sorry."], "billing", tools=[refunder(paid)], hooks=own)
    triage = build([transfer("billing")], "triage", handoffs=[billing], hooks=Guard())
    assert (mode(triage, "Refund me.").text, paid) == ("Sorry.", [])
    assert column(triage.tools_table, "status") == ["ok", "denied"]
    assert own.seen[0] == ("before_step", 2, "billing")


def test_hooks_that_would_never_be_called_are_refused(build):
    for hooks in (Recorder, [Recorder()], print):
        with pytest.raises(InvalidInput, match="one instance"):
            build(hooks=hooks)


@pytest.mark.parametrize("name", ["before_step", "before_tool", "after_tool", "after_step"])
def test_a_hook_that_raises_fails_the_turn_cleanly(build, mode, name):
    paid, hooks = [], Recorder(fails_at=name)
    agent = build([REFUND, "Paid."], tools=[refunder(paid)], hooks=hooks)
    with pytest.raises(TurnFailed, match="not today") as raised:
        mode(agent, "Refund me.")
    assert isinstance(raised.value.__cause__, ValueError)
    assert (column(agent.agent, "status"), agent.memory.count()) == (["failed"], 0)
    assert paid == [30] * name.startswith("after")

    hooks.fails_at = None
    assert (agent.resume(raised.value.turn_id).text, paid) == ("Paid.", [30])


def test_resuming_cannot_slip_an_answer_past_a_hook(build, mode):
    agent = build(["Something rude."], hooks=Recorder(fails_at="after_step"))
    for _ in range(2):
        with pytest.raises(TurnFailed):
            mode(agent, "Hello", turn_id="t")
    assert agent.memory.count() == 0


def test_hooks_follow_a_handoff_and_skip_finished_steps_on_resuming(build, mode):
    hooks = Recorder()
    billing = build([REFUND, "Paid."], "billing", tools=[refunder([], approval=True)])
    triage = build([transfer("billing")], "triage", handoffs=[billing], hooks=hooks)
    with pytest.raises(ApprovalRequired):
        mode(triage, "Refund me.", turn_id="t")
    hooks.seen.clear()
    triage.approve("t")
    assert hooks.seen == [
        ("before_tool", 2, "refund"),
        ("after_tool", 2, "refunded 30"),
        ("after_step", 2, ""),
        ("before_step", 3, "billing"),
        ("after_step", 3, "Paid."),
    ]
