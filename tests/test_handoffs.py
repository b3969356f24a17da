"""Handoffs."""

import pytest

from pixagent import (
    AgentHooks,
    ApprovalRequired,
    InvalidInput,
    MaxHandoffsExceeded,
    ProviderError,
    ToolError,
)
from tests.support.helpers import LOOKUP, column, order_status, said, told
from tests.support.modes import a_events, events
from tests.support.scenes import REFUND, query, refunder, rows, task, transfer


def test_the_specialist_sees_the_thread_and_finishes_the_turn(build, db, mode):
    billing = build([LOOKUP, "Paid."], "billing", system_prompt="You bill.", tools=[order_status])
    triage = build(["Hi.", transfer("billing"), "Bye."], "triage", handoffs=[billing])
    thread = triage.conversation("c", user_id="ada")
    thread.chat("I'm Ada.")
    result = mode(thread, "Is it paid?", system_prompt="Route.", tool_choice="required")

    assert (result.text, result.final_agent, result.handoff_count) == ("Paid.", "billing", 1)
    assert result.visited_agents == ["triage", "billing"]
    request = billing.model.requests[0]
    assert (request.system_prompt, request.tool_choice) == ("You bill.", "auto")
    assert said(request) == ["I'm Ada.", "Hi.", "Is it paid?"]
    assert [spec.name for spec in request.tools] == ["order_status"]
    assert column(triage.memory, "content") == ["I'm Ada.", "Hi.", "Is it paid?", "Paid."]
    assert column(triage.tools_table, "tool_name") == ["transfer_to_billing", "order_status"]
    assert (billing.agent.count(), billing.memory.count()) == (0, 0)
    actors = "SELECT acting_agent FROM pixagent_model_calls WHERE turn_id = :id ORDER BY seq"
    assert query(db, actors, id=result.turn_id) == [("triage",), ("billing",), ("billing",)]
    assert triage.turn(result.turn_id).request(2) == request
    assert triage.resume(result.turn_id) == result
    assert mode(thread, "Thanks.").final_agent == "triage"


@pytest.mark.parametrize("collect", [events, a_events])
def test_a_handoff_is_an_event(build, collect):
    triage = build([transfer("billing")], "triage", handoffs=[build(["Paid."], "billing")])
    got = collect(triage, "Is it paid?")
    assert [event.type for event in got] == [
        "tool_call",
        "tool_result",
        "step",
        "handoff",
        "text",
        "step",
        "done",
    ]
    assert (got[3].from_agent, got[3].to_agent) == ("triage", "billing")


def test_a_turn_can_come_back_and_a_cycle_is_stopped(build, mode):
    billing = build(lambda _: transfer("triage"), "billing")
    triage = build([transfer("billing"), "Mine.", *[transfer("billing")] * 2], "triage", max_handoffs=2)
    triage.can_handoff(billing.can_handoff(triage))
    result = mode(triage, "Whose is it?")
    assert (result.visited_agents, result.handoff_count) == (["triage", "billing", "triage"], 2)
    with pytest.raises(MaxHandoffsExceeded, match="max_handoffs is 2"):
        mode(triage, "And this?")
    assert column(triage.agent, "status") == ["completed", "failed"]


def test_only_the_first_transfer_that_is_allowed_is_made(build, mode):
    class NoLegal(AgentHooks):
        def before_tool(self, context, call):
            if call.name == "transfer_to_legal":
                raise ToolError("Legal is closed.")

    names = ("legal", "billing", "sales")
    others = [build([name], name) for name in names]
    script = [[*map(transfer, names), LOOKUP]]
    triage = build(script, "triage", tools=[order_status], handoffs=others, hooks=NoLegal())
    assert mode(triage, "Help.").text == "billing"
    assert column(triage.tools_table, "status") == ["denied", "ok", "error", "ok"]


def test_the_specialists_type_is_the_results_unless_the_call_names_one(build, mode):
    billing = build(["[30]", "[30]"], "billing", output_cls=list[int])
    triage = build(lambda _: transfer("billing"), "triage", handoffs=[billing])
    result = mode(triage, "How much?")
    assert result.output == [30] == triage.resume(result.turn_id).output
    assert mode(triage, "How much?", output_cls=set[int]).output == {30}


@pytest.mark.parametrize("is_approved", [True, False])
def test_approval_after_a_handoff(build, mode, is_approved):
    def team(first, second):
        billing = build(second, "billing", tools=[refunder(paid, approval=True)])
        return build(first, "triage", handoffs=[billing]), billing

    paid = []
    with pytest.raises(ApprovalRequired) as raised:
        mode(team([transfer("billing")], [REFUND])[0], "Refund me.")
    turn_id = raised.value.turn_id
    with pytest.raises(InvalidInput, match="the handoff to billing"):
        build(name="triage").approve(turn_id)

    triage, billing = team([], ["Seen to."])
    result = triage.approve(turn_id) if is_approved else triage.deny(turn_id, "Too much.")
    assert (result.text, result.visited_agents, paid) == (
        "Seen to.",
        ["triage", "billing"],
        [30] * is_approved,
    )
    assert told(billing.model.requests[0])[0].is_error is not is_approved
    assert rows(triage.agent, "turn_id", "status") == [(turn_id, "completed")]


def test_approval_through_a_handoff_a_sub_agent_and_its_handoff(build, mode):
    paid = []
    cashier = build([REFUND, "Paid."], "cashier", tools=[refunder(paid, approval=True)])
    clerk = build([transfer("cashier")], "clerk", handoffs=[cashier])
    billing = build([task("clerk"), "Done."], "billing").can_call(clerk)
    triage = build([transfer("billing")], "triage", handoffs=[billing])
    with pytest.raises(ApprovalRequired) as raised:
        mode(triage, "Refund me.")
    assert (triage.approve(raised.value.turn_id).text, paid) == ("Done.", [30])


def test_a_turn_that_failed_after_a_handoff_resumes_with_the_specialist(build, mode):
    paid = []
    billing = build([REFUND, ProviderError("down"), "Paid."], "billing", tools=[refunder(paid)])
    triage = build([transfer("billing")], "triage", handoffs=[billing])
    with pytest.raises(ProviderError):
        mode(triage, "Refund me.", turn_id="t")
    assert triage.memory.count() == 0
    result = mode(triage, "Refund me.", turn_id="t")
    assert (result.text, result.final_agent, paid) == ("Paid.", "billing", [30])
