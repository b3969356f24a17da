"""Questions about a turn together with its sub-agents' turns: what they spent, and what they wait for."""

from collections import Counter
from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, func, literal_column, select, update

from pixagent.errors import InvalidInput, NotFound, PendingCall
from pixagent.messages import Usage
from pixagent.store.columns import among
from pixagent.store.schema import conversations, model_calls, tool_calls, turns
from pixagent.store.transaction import Row, Transaction

_roots = (
    select(turns.c.id, turns.c.id.label("root")).where(among(turns.c.id, "turns")).cte("team", recursive=True)
)
team = _roots.union_all(select(turns.c.id, _roots.c.root).where(turns.c.parent == _roots.c.id))

_m = model_calls.c
_COUNTS = (_m.input_tokens, _m.output_tokens, _m.cached_tokens, _m.cache_write_tokens, _m.reasoning_tokens)
_SPENT = select(
    *(func.coalesce(func.sum(count), 0).label(count.name) for count in _COUNTS),
    func.coalesce(func.sum(_m.cost_usd), 0).label("cost_usd"),
    (func.count(_m.stop_reason) - func.count(_m.cost_usd)).label("unpriced"),
).where(_m.turn.in_(select(team.c.id)))

_root = turns.alias("root")
_is_paused = turns.c.status == literal_column("'paused'")  # as its index has it
_PAUSED = select(turns.c.id).where(turns.c.agent == bindparam("agent"), _is_paused, turns.c.parent.is_(None))
_u = tool_calls.c
_GATED = (
    select(
        _root.c.key.label("turn_id"), conversations.c.key.label("conversation_id"), conversations.c.user_id
    )
    .add_columns(_u.turn, _u.model_call, _u.part, _u.call_id, _u.name, _u.approved, _m.parts)
    .select_from(team)
    .join(_root, _root.c.id == team.c.root)
    .join(conversations, conversations.c.id == _root.c.conversation)
    .join(tool_calls, _u.turn == team.c.id)
    .join(model_calls, (_m.turn == _u.turn) & (_m.position == _u.model_call))
    .where((_u.status == "awaiting_approval") | _u.approved.is_not(None))
    .order_by(_root.c.id, _u.turn, _u.model_call, _u.part)
)
_DECIDE = update(tool_calls).where(
    _u.turn == bindparam("of"), _u.model_call == bindparam("call"), _u.part == bindparam("index")
)


def spent_by(tx: Transaction, turn: int) -> Usage:
    *counts, cost, unpriced = tx.all(_SPENT, turns=[turn])[0]
    return Usage(*map(int, counts), cost_usd=None if unpriced else float(cost))  # type: ignore[misc]


def paused(tx: Transaction, agent: int) -> list[int]:
    return tx.scalars(_PAUSED, agent=agent)


def pending(tx: Transaction, roots: Sequence[int], user_id: str | None = None) -> list[PendingCall]:
    return [
        PendingCall(row.turn_id, row.conversation_id, row.call_id, row.name, row.parts[row.part]["arguments"])
        for row in _gated(tx, roots)
        if row.approved is None and user_id in (None, row.user_id)
    ]


def choose(tx: Transaction, turn: int, call_ids: Collection[str] | None, approved: bool) -> list[Row]:
    """The calls that a decision would change. Repeating one changes none, and reversing one is an error."""
    gated = _gated(tx, [turn])
    waiting = [row for row in gated if row.approved is None]
    if call_ids is None:
        latest = [row for row in gated if _place(row)[:2] == _place(gated[-1])[:2]]
        chosen = waiting or [row for row in latest if row.approved == approved] or latest
    else:
        chosen = [row for row in gated if row.call_id in call_ids]
    if not chosen or len(chosen) < len(set(call_ids or ())):
        listed = ", ".join(row.call_id for row in waiting) or "none"
        raise InvalidInput(f"The turn has no such call to decide on. Those that wait for approval: {listed}.")
    return _undecided(chosen, approved)


def decide(tx: Transaction, turn: int, chosen: Sequence[Row], approved: bool, reason: str | None) -> None:
    """Approve or deny calls. The caller holds the conversation, so no attempt at the turn is running."""
    places = {_place(row) for row in chosen}
    if not (rows := [row for row in _gated(tx, [turn]) if _place(row) in places]):
        raise NotFound("The calls no longer wait for approval. See agent.approvals().")
    for row in _undecided(rows, approved):
        tx.run(_DECIDE, of=row.turn, call=row.model_call, index=row.part, approved=approved, error=reason)


def _gated(tx: Transaction, roots: Sequence[int]) -> list[Row]:
    """A provider may give one id to calls of different agents, and a decision must tell those apart."""
    rows = tx.all(_GATED, turns=roots)
    uses = Counter((row.turn_id, row.call_id) for row in rows)
    return [
        row._replace(call_id=f"{row.call_id}@{row.turn}") if uses[row.turn_id, row.call_id] > 1 else row
        for row in rows
    ]


def _place(row: Row) -> tuple[int, int, int]:
    return row.turn, row.model_call, row.part


def _undecided(rows: Sequence[Row], approved: bool) -> list[Row]:
    for row in rows:
        if row.approved not in (None, approved):
            raise InvalidInput(f"The call {row.call_id} was already {'denied' if approved else 'approved'}.")
    return [row for row in rows if row.approved is None]
