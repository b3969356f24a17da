"""Questions about a turn together with its sub-agents' turns: what they spent, and what they wait for."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, func, select, update

from pixagent.errors import InvalidInput, PendingCall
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
_PAUSED = select(turns.c.id).where(turns.c.agent == bindparam("agent"), turns.c.status == "paused")
_GATED = (
    select(
        _root.c.key.label("turn_id"),
        conversations.c.key.label("conversation_id"),
        conversations.c.user_id,
        *(
            tool_calls.c[name]
            for name in ("turn", "model_call", "part", "call_id", "name", "status", "approved")
        ),
        model_calls.c.parts,
    )
    .select_from(team)
    .join(_root, _root.c.id == team.c.root)
    .join(conversations, conversations.c.id == _root.c.conversation)
    .join(tool_calls, tool_calls.c.turn == team.c.id)
    .join(model_calls, (_m.turn == tool_calls.c.turn) & (_m.position == tool_calls.c.model_call))
    .where((tool_calls.c.status == "awaiting_approval") | tool_calls.c.approved.is_not(None))
    .order_by(_root.c.id, tool_calls.c.turn, tool_calls.c.model_call, tool_calls.c.part)
)
_DECIDE = update(tool_calls).where(
    tool_calls.c.turn == bindparam("of"),
    tool_calls.c.model_call == bindparam("call"),
    tool_calls.c.part == bindparam("index"),
    tool_calls.c.approved.is_(None) | (tool_calls.c.approved == bindparam("same")),
)


def spent_by(tx: Transaction, turn: int) -> Usage:
    *counts, cost, unpriced = tx.all(_SPENT, turns=[turn])[0]
    return Usage(*map(int, counts), cost_usd=None if unpriced else float(cost))  # type: ignore[misc]


def paused(tx: Transaction, agent: int) -> list[int]:
    return tx.scalars(_PAUSED, agent=agent)


def pending(tx: Transaction, roots: Sequence[int], user_id: str | None = None) -> list[PendingCall]:
    rows = [
        row for row in tx.all(_GATED, turns=roots) if row.approved is None and user_id in (None, row.user_id)
    ]
    return [
        PendingCall(row.turn_id, row.conversation_id, row.call_id, row.name, row.parts[row.part]["arguments"])
        for row in rows
    ]


def decide(
    tx: Transaction, turn: int, call_ids: Collection[str] | None, approved: bool, reason: str | None
) -> None:
    """Approve or deny waiting calls. Repeating a decision does nothing; reversing one is an error."""
    gated = tx.all(_GATED, turns=[turn])
    waiting = [row for row in gated if row.approved is None]
    if call_ids is None:
        chosen = waiting or [row for row in gated if row.approved == approved][-1:] or gated[-1:]
    else:
        chosen = [
            row for call_id in call_ids for row in _named(call_id, waiting) or _named(call_id, gated)[-1:]
        ]
    if not chosen or len({row.call_id for row in chosen}) < len(set(call_ids or ())):
        listed = ", ".join(row.call_id for row in waiting) or "none"
        raise InvalidInput(f"The turn has no such call to decide on. Those that wait for approval: {listed}.")
    for row in chosen:
        values = (
            {"approved": approved} if row.approved is not None else {"approved": approved, "error": reason}
        )
        if not tx.run(_DECIDE, of=row.turn, call=row.model_call, index=row.part, same=approved, **values):
            raise InvalidInput(f"The call {row.call_id} was already {'denied' if approved else 'approved'}.")


def _named(call_id: str, rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.call_id == call_id]
