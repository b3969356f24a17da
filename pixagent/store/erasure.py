"""Deletes conversations with all that hangs on them, and nothing that another one still needs."""

import time
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import TypedDict

from sqlalchemy import Column, Select, bindparam, delete, exists, func, select, update

from pixagent.errors import InvalidInput
from pixagent.store import contents, memory
from pixagent.store.columns import among
from pixagent.store.database import Database, Operation
from pixagent.store.leases import make_up_for
from pixagent.store.records import now
from pixagent.store.schema import (
    agents,
    configs,
    conversations,
    cuts,
    holds,
    leases,
    model_calls,
    spans,
    tool_calls,
    turns,
)
from pixagent.store.schema import contents as contents_table
from pixagent.store.transaction import Transaction


class Erased(TypedDict):
    """How many of each were deleted, those of sub-agents included."""

    conversations: int
    turns: int
    messages: int
    model_calls: int
    tool_calls: int
    attachments: int


_OF_AGENT = (
    select(conversations.c.id)
    .where(conversations.c.agent == bindparam("agent"))
    .order_by(conversations.c.id)
    .with_for_update()
)
_OF_USER = _OF_AGENT.where(conversations.c.user_id == bindparam("user_id"))
_IDLE = _OF_AGENT.where(
    conversations.c.active_at < bindparam("before"),
    ~exists().where(leases.c.conversation == conversations.c.id),
)
_LOCK = (
    select(conversations.c.prompt)
    .where(among(conversations.c.id, "ids"))
    .order_by(conversations.c.id)
    .with_for_update()
)
_heir = (
    select(func.min(spans.c.conversation))
    .where(spans.c.branch == turns.c.branch, spans.c.reach >= turns.c.seq)
    .scalar_subquery()
)
_in_conversations = among(turns.c.conversation, "ids")
# A turn that a surviving fork shares passes to the oldest such fork.
_BEQUEATH = update(turns).where(_in_conversations, _heir.is_not(None)).values(conversation=_heir)
_TURNS = select(turns.c.id).where(_in_conversations)
_MESSAGES = select(func.count(turns.c.user_message) + func.count(turns.c.answer)).where(
    among(turns.c.id, "turns"), turns.c.status == "completed"
)
_CHILD_THREADS = select(turns.c.conversation).where(among(turns.c.parent, "turns")).distinct()
_HELD = select(holds.c.digest).where(among(holds.c.turn, "turns")).distinct()
_ATTACHMENTS = select(func.count()).where(
    among(contents_table.c.digest, "digests"), contents_table.c.text.is_(None)
)


def of_user(tx: Transaction, agent: int, user_id: str) -> list[int]:
    return _locked(tx, _OF_USER, agent=agent, user_id=user_id)


def cutoff(older_than: timedelta | datetime) -> datetime:
    """A negative age would match every thread. A time without a zone is local."""
    if isinstance(older_than, datetime):
        return older_than.astimezone()
    if isinstance(older_than, timedelta) and older_than >= timedelta(0):
        return now() - older_than
    raise InvalidInput("older_than must be a positive timedelta, such as timedelta(days=30), or a datetime.")


def idle_since(tx: Transaction, agent: int, before: datetime) -> list[int]:
    return _locked(tx, _IDLE, agent=agent, before=before)


def erase_chosen(database: Database, choose: Operation[list[int]]) -> Erased:
    """If the commit's acknowledgement is lost, the next attempt finds nothing, and the counts stand."""
    attempts: list[Erased] = []
    database.write(lambda tx: attempts.append(erase(tx, choose(tx))))
    return next((erased for erased in reversed(attempts) if erased["conversations"]), attempts[-1])


def erase(tx: Transaction, ids: Collection[int], *, sub_agents: bool = True) -> Erased:
    """A turn that is running in one of these conversations loses its lease, and so cannot commit."""
    erased = Erased(conversations=0, turns=0, messages=0, model_calls=0, tool_calls=0, attachments=0)
    digests: set[str] = set()
    start = time.monotonic()
    while ids:
        digests.update(tx.scalars(_LOCK, ids=ids))
        _delete(tx, leases.c.conversation, ids)
        _delete(tx, spans.c.conversation, ids)
        tx.run(_BEQUEATH, ids=ids)
        doomed = tx.scalars(_TURNS, ids=ids)
        digests.update(tx.scalars(_HELD, turns=doomed))
        erased["messages"] += tx.scalars(_MESSAGES, turns=doomed)[0]
        memory.unindex_turns(tx, doomed)
        _delete(tx, cuts.c.turn, doomed)
        _delete(tx, holds.c.turn, doomed)
        erased["tool_calls"] += _delete(tx, tool_calls.c.turn, doomed)
        erased["model_calls"] += _delete(tx, model_calls.c.turn, doomed)
        erased["turns"] += _delete(tx, turns.c.id, doomed)
        erased["conversations"] += _delete(tx, conversations.c.id, ids)
        ids = tx.scalars(_CHILD_THREADS, turns=doomed) if sub_agents else ()
    before = tx.scalars(_ATTACHMENTS, digests=digests)[0]
    contents.sweep(tx, digests)
    erased["attachments"] = before - tx.scalars(_ATTACHMENTS, digests=digests)[0]
    make_up_for(tx, time.monotonic() - start)
    return erased


def reset(tx: Transaction, agent: int) -> None:
    """Delete one agent's conversations and definitions. Its sub-agents keep their own turns."""
    tx.all(select(agents.c.id).where(agents.c.id == agent).with_for_update())
    erase(tx, _locked(tx, _OF_AGENT, agent=agent), sub_agents=False)
    gone = tx.all(
        delete(configs).where(configs.c.agent == agent).returning(configs.c.prompt, configs.c.toolset)
    )
    contents.sweep(tx, [digest for row in gone for digest in row])


def _locked(tx: Transaction, query: Select[int], **params: object) -> list[int]:
    """Ask until the answer stays the same, since a thread may be forked or taken up until it is locked."""
    before = None
    while (ids := tx.scalars(query, **params)) != before:
        before = ids
    return ids


def _delete(tx: Transaction, column: Column[int], ids: Collection[int]) -> int:
    return tx.run(delete(column.table).where(among(column, "ids")), ids=ids)
