"""The life of a turn's rows: begin, save as it goes, then commit or abandon."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, func, select, update

from pixagent.errors import InvalidInput, NotFound, WrongUser
from pixagent.messages import Json, Media, Usage
from pixagent.store import contents, cuts, history, leases, memory, teams
from pixagent.store.columns import JsonText, among
from pixagent.store.contents import Bodies, Content
from pixagent.store.cuts import Cut
from pixagent.store.holders import Lease
from pixagent.store.leases import UPDATE_CONVERSATION, UPDATE_TURN, Address, Waiting
from pixagent.store.records import ModelCall, ToolRun, TurnRecord, now
from pixagent.store.schema import OPEN_END, conversations, model_calls, spans, tool_calls, turns
from pixagent.store.transaction import Row, Transaction

_BY_KEY = (
    select(turns, conversations.c.key.label("conversation_id"), conversations.c.user_id)
    .join(conversations)
    .where(turns.c.agent == bindparam("agent"), turns.c.key == bindparam("key"))
)
_UNTOLD = (
    select(turns)
    .where(turns.c.conversation == bindparam("conversation"), turns.c.untold)
    .order_by(turns.c.id)
)
# A sub-agent's turn is erased with its caller's, so it must not begin once that is gone.
_PIN = select(turns.c.id).where(turns.c.id == bindparam("turn")).with_for_update(read=True, key_share=True)
_TOLD = update(turns).where(among(turns.c.id, "turns")).values(untold=False)
_COMPLETE = UPDATE_TURN.values(
    status="completed",
    position=select(func.max(turns.alias().c.id)).scalar_subquery(),
    duration_ms=func.coalesce(turns.c.duration_ms, 0) + bindparam("elapsed_ms"),
)
_IS_MINE = select(turns.c.id).where(
    turns.c.id == bindparam("turn"), turns.c.attempt == bindparam("by"), turns.c.status == bindparam("status")
)
_this_attempt = (
    tool_calls.c.turn == bindparam("of"),
    tool_calls.c.model_call == bindparam("call"),
    tool_calls.c.part == bindparam("index"),
    tool_calls.c.attempt == bindparam("by"),
)
_SUCCEEDED = select(tool_calls.c.part).where(*_this_attempt, tool_calls.c.status == "ok")
_SETTLE = (
    update(tool_calls)
    .where(*_this_attempt)
    .values(told=func.coalesce(tool_calls.c.told, bindparam("telling", type_=JsonText)))
)
_SETTLE_IN_TIME = _SETTLE.where(tool_calls.c.status == "running")
_SETTLE_EVEN_LATE = _SETTLE.where((tool_calls.c.status == "running") | (tool_calls.c.status == "unknown"))


@dataclass(slots=True)
class Draft:
    """A turn that is about to begin. `columns` are the settings to record on it.

    With `bounds`, its window starts at the latest cut made for them, and not `n_latest` messages back.
    """

    turn_id: str
    may_exist: bool
    user_message: str
    media: tuple[Media, ...]
    n_latest: int | None
    bounds: str | None
    parent: int | None
    columns: Json
    bodies: Bodies


@dataclass(slots=True)
class Started:
    """A turn that now holds its conversation, and all that it needs from the database."""

    record: TurnRecord
    started_at: datetime
    conversation: Row
    cut: Cut
    window: list[TurnRecord]
    thread_prompt: Content | None
    rolled_back: list[TurnRecord] = field(default_factory=list)
    has_told: bool = False  # the model of those; a resumed turn may end without another request
    spent: Usage | None = None  # by earlier attempts, sub-agents included


@dataclass(frozen=True, slots=True)
class Stored:
    """A turn as it stands in the database."""

    row: Row
    record: TurnRecord
    spent: Usage


def begin(tx: Transaction, lease: Lease, address: Address, draft: Draft) -> Started | Stored | Waiting:
    """Start or resume a turn, unless it must wait or is already completed."""
    if draft.may_exist and (row := _existing(tx, address, draft)) and row.status == "completed":
        leases.lock(tx, lease.conversation)
        leases.release(tx, lease)
        return _stored(tx, row)
    place = leases.enter(tx, lease, address)
    if isinstance(place, Waiting):
        return place
    conversation = place.conversation
    row = _existing(tx, address, draft) if draft.may_exist or place.queued else None
    if row and row.status == "completed":
        leases.release(tx, lease)
        return _stored(tx, row)

    thread_bodies = contents.load(tx, [conversation.prompt])
    thread_prompt = next((Content(text, digest) for digest, text in thread_bodies.items()), None)
    columns = {"prompt": conversation.prompt} | draft.columns
    columns |= {"status": "running", "attempt": lease.token, "config": address.config}
    if row:
        started_at, record = row.started_at, history.record_of(tx, row)
        tx.run(UPDATE_TURN, turn=row.id, **columns, untold=False, error=None, finished_at=None)
    else:
        started_at = now()
        columns["parent"] = draft.parent
        if draft.parent is not None and not tx.all(_PIN, turn=draft.parent):
            raise leases.lost()
        record = add(tx, address, conversation, draft.turn_id, draft.user_message, started_at, columns)
        record.media = draft.media
    contents.save(tx, draft.bodies | thread_bodies, record.id)
    leases.hold(tx, lease, place, record.id)

    if draft.bounds:
        cut = cuts.latest(tx, conversation, draft.bounds)
    else:
        cut = Cut() if draft.n_latest is None else Cut(conversation.message_count - draft.n_latest + 1)
    window = history.window(tx, conversation.tip, cut.since)
    started = Started(record, started_at, conversation, cut, window, thread_prompt)
    if conversation.untold:
        started.rolled_back = [
            history.record_of(tx, row) for row in tx.all(_UNTOLD, conversation=conversation.id)
        ]
    if row:
        started.spent = teams.spent_by(tx, row.id)
    return started


def add(
    tx: Transaction,
    address: Address,
    conversation: Row,
    key: str,
    message: str | None,
    at: datetime,
    columns: Json,
) -> TurnRecord:
    place = {"agent": address.agent, "config": address.config, "conversation": conversation.id, "key": key}
    turn = tx.insert(
        turns, **place | columns, started_at=at, user_message=message, detailed=False, untold=False
    )
    return TurnRecord(turn, message)


def save(
    tx: Transaction,
    turn: int,
    entries: Iterable[ModelCall | ToolRun],
    bodies: Bodies,
    answer: str | None = None,
) -> None:
    bodies = dict(bodies)
    for entry in entries:
        if isinstance(entry, ModelCall):
            tx.put(model_calls, turn=turn, **entry.row(answer))
        else:
            tx.put(tool_calls, turn=turn, **entry.row(bodies))
    contents.save(tx, bodies, turn)


def settle(tx: Transaction, turn: int, run: ToolRun, *, even_late: bool) -> bool:
    """Record how a tool ended, and say whether that was possible.

    This needs no lease: a tool that outlives its turn has had its effect all the same. What the model
    was told in the meantime stays on record.
    """
    bodies: Bodies = {}
    params, outcome = _attempt_of(turn, run), run.outcome(bodies)
    told = outcome.pop("told")
    if not tx.run(_SETTLE_EVEN_LATE if even_late else _SETTLE_IN_TIME, **params, **outcome, telling=told):
        return False
    contents.save(tx, bodies, turn)
    return True


def has_succeeded(tx: Transaction, turn: int, run: ToolRun) -> bool:
    return bool(tx.all(_SUCCEEDED, **_attempt_of(turn, run)))


def commit(
    tx: Transaction,
    lease: Lease,
    started: Started,
    entries: Sequence[ModelCall | ToolRun],
    bodies: Bodies,
    stop_reason: str,
    elapsed_ms: float,
) -> None:
    """Put the turn into memory, if it still holds its lease."""
    record, conversation = started.record, started.conversation
    leases.lock(tx, conversation.id)
    if (released := leases.release(tx, lease)) is None or released.turn is None:
        check_ended(tx, lease, record.id, "completed")  # perhaps only the acknowledgement was lost
        return
    save(tx, record.id, entries, bodies, record.answer)
    remember(tx, conversation, [record], stop_reason, elapsed_ms)
    if conversation.untold and started.has_told:
        tx.run(_TOLD, turns=[other.id for other in started.rolled_back])
        tx.run(UPDATE_CONVERSATION, conversation=conversation.id, untold=False)


def remember(
    tx: Transaction,
    conversation: Row,
    records: Sequence[TurnRecord],
    stop_reason: str | None,
    elapsed_ms: float | None,
) -> None:
    """Complete turns, and add them to the end of a conversation that the caller holds."""
    tip, count, branch, moment = conversation.tip, conversation.message_count, conversation.branch, now()
    if branch is None:
        branch = records[0].id
        tx.put(spans, conversation=conversation.id, branch=branch, last_seq=OPEN_END, reach=OPEN_END)
    for record in records:
        tx.run(
            _COMPLETE,
            turn=record.id,
            prev=tip,
            branch=branch,
            seq=count + 1,
            detailed=record.is_detailed,
            answer=record.answer,
            stop_reason=stop_reason,
            elapsed_ms=elapsed_ms,
            finished_at=moment,
        )
        record.seq = count + 1
        tip, count = record.id, count + record.message_count
    memory.index_turns(tx, conversation.agent, branch, records)
    tx.run(
        UPDATE_CONVERSATION,
        conversation=conversation.id,
        tip=tip,
        branch=branch,
        message_count=count,
        turn_count=conversation.turn_count + len(records),
        active_at=moment,
    )


def abandon(
    tx: Transaction,
    lease: Lease,
    entries: Sequence[ModelCall | ToolRun],
    bodies: Bodies,
    status: str,
    error: str | None,
    elapsed_ms: float | None,
) -> None:
    """Leave the queue, and log the turn if it had begun and still holds its lease."""
    leases.lock(tx, lease.conversation)
    released = leases.release(tx, lease)
    if released and released.turn is not None and lease.conversation is not None:
        save(tx, released.turn, entries, bodies)
        leases.roll_back(tx, lease.conversation, released.turn, status, error, elapsed_ms)


def check_ended(tx: Transaction, lease: Lease, turn: int, status: str) -> None:
    """Fail unless it was this lease that brought the turn to this status."""
    if not tx.all(_IS_MINE, turn=turn, by=lease.token, status=status):
        raise leases.lost()


def find(tx: Transaction, agent: int, turn_id: str) -> Row:
    """A turn's row, with its `conversation_id` and `user_id`."""
    if (row := tx.first(_BY_KEY, agent=agent, key=turn_id)) is None:
        raise NotFound(f"This agent has no turn {turn_id!r}. Its turns are listed in agent.agent.")
    return row


def load(tx: Transaction, agent: int, turn_id: str) -> Stored:
    return _stored(tx, find(tx, agent, turn_id))


def _attempt_of(turn: int, run: ToolRun) -> dict[str, Any]:
    return {"of": turn, "call": run.model_call, "index": run.part, "by": run.attempt}


def _stored(tx: Transaction, row: Row) -> Stored:
    return Stored(row, history.record_of(tx, row), teams.spent_by(tx, row.id))


def _existing(tx: Transaction, address: Address, draft: Draft) -> Row | None:
    """The earlier turn with this id, which must be the same turn."""
    if (row := tx.first(_BY_KEY, agent=address.agent, key=draft.turn_id)) is None:
        return None
    if row.user_id != address.user_id:
        raise WrongUser(f"The turn {draft.turn_id!r} belongs to another user_id. Give each turn its own id.")
    if row.conversation_id != address.conversation_id:
        raise InvalidInput(f"The turn_id {draft.turn_id!r} is taken in another conversation. Use a new one.")
    if (row.user_message, row.attachments) != (draft.user_message, draft.columns["attachments"]):
        raise InvalidInput(f"The turn_id {draft.turn_id!r} was used with another message. Use a new one.")
    return row
