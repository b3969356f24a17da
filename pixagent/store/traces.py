"""Turns read back whole, for people to look at."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Integer, Select, bindparam, column, select, table

from pixagent.store import history, views
from pixagent.store.columns import Time, among
from pixagent.store.records import TurnRecord
from pixagent.store.schema import turns
from pixagent.store.transaction import Row, Transaction

_LOGGED = (
    "turn agent turn_id conversation_id user_id status stop_reason error model"
    " input_tokens output_tokens cost_usd duration_ms"
)
_log = table(views.KINDS["agent"].rows, column("timestamp", Time), *map(column, _LOGGED.split()))
_LOG = select(_log).where(among(column("turn", Integer), "turns"))
_TURNS = select(turns).where(among(turns.c.id, "turns"))
_CHILDREN = select(turns.c.id).where(turns.c.parent == bindparam("turn")).order_by(turns.c.id)
_UNFINISHED = select(turns.c.id).where(
    turns.c.conversation == bindparam("conversation"), turns.c.status != "completed"
)
_path = history.path_to_tip()
_PATH: Select[Any] = select(_path.c.id)


@dataclass(frozen=True, slots=True)
class Trace:
    """A turn: its row in the turn log, what it did, and its sub-agents' turns if they were asked for."""

    log: Row
    record: TurnRecord
    children: list["Trace"]


def of_turn(tx: Transaction, turn: int) -> Trace:
    [trace] = _traces(tx, [turn])
    trace.children.extend(of_turn(tx, child) for child in tx.scalars(_CHILDREN, turn=turn))
    return trace


def of_conversation(tx: Transaction, conversation: Row, last: int | None) -> list[Trace]:
    """The latest turns in a thread's memory, and among them those that did not get there."""
    since = 0 if last is None else conversation.message_count - 2 * last + 1
    ids = tx.scalars(_PATH, tip=conversation.tip, since=since)
    ids = sorted(ids + tx.scalars(_UNFINISHED, conversation=conversation.id))
    return _traces(tx, ids if last is None else ids[-last:])


def _traces(tx: Transaction, ids: list[int]) -> list[Trace]:
    logs = {log.turn: log for log in tx.all(_LOG, turns=ids)}
    rows = sorted(tx.all(_TURNS, turns=ids), key=lambda row: row.id)
    return [Trace(logs[row.id], history.record_of(tx, row), []) for row in rows if row.id in logs]
