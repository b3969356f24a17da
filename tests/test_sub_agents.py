"""Agents as tools, and budgets."""

import asyncio
import pickle

import pytest
from pydantic import BaseModel

from pixagent import (
    Agent,
    ApprovalRequired,
    BudgetExceeded,
    InvalidInput,
    MockModel,
    ProviderError,
    ToolCall,
    ToolError,
)
from tests.support.helpers import LOOKUP, column, order_status, said, told
from tests.support.scenes import PRICE, REFUND, query, refunder, rows, task


class Finding(BaseModel):
    late: bool


def test_a_sub_agent_answers_in_a_turn_of_its_own(build, db, mode):
    clerk = build(name="clerk", model=MockModel([LOOKUP, "It shipped."], price=PRICE), tools=[order_status])
    boss = build(name="boss", model=MockModel([task("clerk", "Find A-1."), "Shipped."], price=PRICE))
    result = mode(boss.can_call(clerk), "Where is it?", conversation_id="c", user_id="ada")

    assert (result.text, result.visited_agents) == ("Shipped.", ["boss"])
    assert said(clerk.model.requests[0]) == ["Find A-1."]
    assert rows(clerk.agent, "parent_turn_id", "user_id", "status") == [(result.turn_id, "ada", "completed")]
    assert column(clerk.agent, "conversation_id") != ["c"]
    assert rows(boss.tools_table, "tool_name", "tool_output") == [("clerk", "It shipped.")]
    assert column(boss.memory, "content") == ["Where is it?", "Shipped."]
    [total] = query(db, "SELECT sum(input_tokens), sum(output_tokens), sum(cost_usd) FROM pixagent_turns")
    assert total == (result.usage.input_tokens, 5, result.usage.cost_usd)
    assert boss.resume(result.turn_id) == result


def test_the_tool_is_described_by_description_then_docstring_then_name(build, db):
    class Auditor(Agent):
        """Checks the books."""

    auditors = [
        Auditor("a", model=MockModel(), db=db, description="Audits."),
        Auditor("b", model=MockModel(), db=db),
    ]
    boss = build(["Hi."], "boss").can_call([*auditors, build(name="c")])
    boss.run("Hello")
    specs = boss.model.requests[0].tools
    assert [spec.description for spec in specs] == ["Audits.", "Checks the books.", "c"]
    assert specs[0].parameters["required"] == ["input_task"]


def test_a_team_is_no_part_of_the_schema(build):
    clerk = build(name="clerk")
    build(name="boss")
    build(name="boss", tools=[clerk.as_tool()], handoffs=[clerk])
    boss = build(["Hi."], "boss")
    boss.chat("Hello")
    assert column(boss.agent, "config_version") == [1]


def test_with_end_its_typed_answer_is_the_callers(build, mode):
    clerk = build(['{"late": true}'], "clerk", output_cls=Finding)
    boss = build([task("clerk")], "boss", tools=[clerk.as_tool(end=True)], output_cls=Finding)
    result = mode(boss, "Is it late?")
    assert (result.output, result.stop_reason) == (Finding(late=True), "end_tool")
    assert column(boss.tools_table, "tool_output") == [{"late": True}]


def test_parallel_sub_agents_have_a_thread_each_and_are_all_counted(build, db, mode):
    clerk = build(lambda request: said(request)[0].upper(), "clerk")
    boss = build([[task("clerk", word) for word in "abcdef"], "Done."], "boss", parallel_tools=True)
    result = mode(boss.can_call(clerk), "Go.")
    assert column(boss.tools_table, "tool_output") == list("ABCDEF")
    assert len(set(column(clerk.agent, "conversation_id"))) == 6
    assert query(db, "SELECT sum(input_tokens) FROM pixagent_turns") == [(result.usage.input_tokens,)]


def test_a_failed_sub_agent_is_a_failed_tool_and_its_effects_are_told(build, mode):
    down = ProviderError("internal detail")
    clerk = build([down, REFUND, down], "clerk", tools=[refunder([])])
    boss = build([task("clerk", " "), task("clerk"), task("clerk"), "Sorry."], "boss").can_call(clerk)
    assert mode(boss, "Refund me.").text == "Sorry."
    blank, idle, busy = (told(request)[0].text for request in boss.model.requests[1:])
    assert "blank" in blank
    assert idle == "The tool failed with ProviderError."
    assert 'refund({"amount":30}) -> ok: refunded 30' in busy
    assert "internal detail" not in busy
    assert column(clerk.agent, "status") == ["failed", "failed"]


def test_a_failed_sub_agent_can_fail_the_turn(build, mode):
    clerk = build([REFUND, ProviderError("down")], "clerk", tools=[refunder([])])
    boss = build([task("clerk")], "boss", on_tool_error="raise").can_call(clerk)
    with pytest.raises(ToolError, match="down") as raised:
        mode(boss, "Refund me.")
    assert rows(boss.agent, "turn_id", "status") == [(raised.value.turn_id, "failed")]


def test_an_agent_that_calls_itself_stops_at_the_depth_limit(build):
    agent = build(lambda request: "Done." if request.messages[-1].results else task("support"))
    assert agent.can_call(agent).run("Go.").text == "Done."
    assert agent.agent.count() == 17
    assert "nested 16 deep" in column(agent.tools_table, "error")[-1]


def test_a_team_that_cannot_work_is_refused_when_it_is_built(build, tmp_path):
    boss, stranger = build(), Agent("clerk", model=MockModel(), db=tmp_path / "other.db")
    for make, complaint in (
        (lambda: boss.can_call(stranger), "another database"),
        (lambda: build(tools=[stranger.as_tool()]), "another database"),
        (lambda: build(critic=stranger), "another database"),
        (lambda: build(critic="openai/gpt-5"), "critic takes Agent objects"),
        (lambda: build(handoffs=["clerk"]), "handoffs takes Agent objects"),
        (lambda: build(tools=[boss]), "as_tool"),
        (lambda: boss.can_handoff(boss), "to itself"),
    ):
        with pytest.raises(InvalidInput, match=complaint):
            make()
    assert boss.tools == []


def test_naming_a_colleague_twice_adds_one_tool(build):
    clerk = build(name="clerk")
    boss = build(handoffs=clerk).can_handoff(clerk).can_call([clerk, clerk])
    assert [tool.name for tool in boss.tools] == ["clerk", "transfer_to_clerk"]


def three_levels(build, paid, scripts):
    cashier = build(scripts[2], "cashier", tools=[refunder(paid, approval=True)])
    clerk = build(scripts[1], "clerk", tools=[order_status]).can_call(cashier)
    return build(scripts[0], "boss").can_call(clerk), cashier


@pytest.mark.parametrize("is_approved", [True, False])
def test_approval_reaches_through_two_levels(build, db, mode, is_approved):
    paid = []
    boss, _ = three_levels(build, paid, [[task("clerk")], [[LOOKUP, task("cashier")]], [REFUND]])
    with pytest.raises(ApprovalRequired) as raised:
        mode(boss, "Refund me.", user_id="ada")
    turn_id, [call] = raised.value.turn_id, raised.value.calls
    assert (call.turn_id, call.name, call.arguments, paid) == (turn_id, "refund", {"amount": 30}, [])
    assert boss.approvals() == [call]
    assert query(db, "SELECT status FROM pixagent_turns") == [("paused",)] * 3

    boss, cashier = three_levels(build, paid, [["Settled."], ["Handled."], ["Seen to."]])
    result = boss.approve(turn_id) if is_approved else asyncio.run(boss.a_deny(turn_id, "Too much."))
    assert (result.text, paid) == ("Settled.", [30] * is_approved)
    assert told(cashier.model.requests[0])[0].text.endswith("refunded 30" if is_approved else "Too much.")
    assert query(db, "SELECT status FROM pixagent_turns") == [("completed",)] * 3
    assert query(db, "SELECT sum(input_tokens) FROM pixagent_turns") == [(result.usage.input_tokens,)]
    assert query(db, "SELECT tool_name, status FROM pixagent_tools ORDER BY 1") == [
        ("cashier", "ok"),
        ("clerk", "ok"),
        ("order_status", "ok"),
        ("refund", "ok" if is_approved else "denied"),
    ]


def test_two_paused_sub_agents_are_decided_one_by_one(build, mode):
    def refund_as_told(request):
        last = request.messages[-1]
        return (
            last.results[0].text if last.results else ToolCall("refund", {"amount": int(last.text)}, "call_0")
        )

    paid = []
    cashier = build(refund_as_told, "cashier", tools=[refunder(paid, approval=True)])
    boss = build([[task("cashier", "10"), task("cashier", "9000")], "Done."], "boss").can_call(cashier)
    with pytest.raises(ApprovalRequired) as raised:
        mode(boss, "Refund both.")
    small, large = sorted(raised.value.calls, key=lambda call: call.arguments["amount"])
    with pytest.raises(ApprovalRequired) as raised:
        boss.approve(small.turn_id, [small.call_id])
    assert (raised.value.calls, paid) == ([large], [10])
    assert (boss.deny(large.turn_id).text, paid) == ("Done.", [10])


def test_a_cancelled_run_resumes_inside_its_sub_agent(build, db):
    paid, reached = [], asyncio.Event()

    class Stalling(MockModel):
        async def a_complete(self, request):
            if paid:
                reached.set()
                await asyncio.Event().wait()
            return self.complete(request)

    cashier = build(name="cashier", model=Stalling([REFUND, "Paid."]), tools=[refunder(paid)])
    boss = build([task("cashier"), "Done."], "boss").can_call(cashier)

    async def cancel():
        running = asyncio.create_task(boss.a_run("Refund me.", turn_id="t"))
        await reached.wait()
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(cancel())
    assert query(db, "SELECT status FROM pixagent_turns") == [("cancelled",)] * 2
    assert (boss.resume("t").text, paid) == ("Done.", [30])
    assert query(db, "SELECT status FROM pixagent_turns") == [("completed",)] * 2


def test_a_team_with_a_cycle_can_be_pickled(build):
    clerk, boss = build(["Found."], "clerk"), build([task("clerk"), "Done."], "boss")
    boss.can_call(clerk.can_handoff(boss))
    assert pickle.loads(pickle.dumps(boss)).run("Go.").text == "Done."


@pytest.mark.parametrize("limit", ["max_total_tokens", "max_cost_usd"])
def test_a_budget_stops_a_sub_agent_and_a_larger_one_resumes_it(build, db, mode, limit):
    clerk = build(name="clerk", model=MockModel([LOOKUP] * 5 + ["Found."], price=PRICE), tools=[order_status])
    model = MockModel([task("clerk"), "Done."], price=PRICE)
    with pytest.raises(BudgetExceeded, match=f"{limit} is 25") as raised:
        mode(build(name="boss", model=model, **{limit: 25}).can_call(clerk), "Go.")
    assert (len(model.requests), len(clerk.model.requests), clerk.tools_table.count()) == (1, 2, 1)
    assert query(db, "SELECT count(*) FROM pixagent_memory") == [(0,)]
    with pytest.raises(BudgetExceeded):
        build(name="boss", model=model, **{limit: 25}).can_call(clerk).resume(raised.value.turn_id)

    result = build(name="boss", model=model, **{limit: 500}).can_call(clerk).resume(raised.value.turn_id)
    assert (result.text, clerk.tools_table.count()) == ("Done.", 5)
    assert query(db, "SELECT sum(cost_usd) FROM pixagent_turns") == [(result.usage.cost_usd,)]


def test_an_answer_that_is_paid_for_is_kept(build, mode):
    assert mode(build(["One two three."], max_total_tokens=1), "Count.").text == "One two three."


def test_a_cost_limit_needs_a_price(build, mode):
    with pytest.raises(BudgetExceeded, match="price="):
        mode(build([LOOKUP], tools=[order_status], max_cost_usd=1), "Where?")
