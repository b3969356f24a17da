"""The queue that makes a conversation's turns serial, and the fence that keeps a former holder out.

Whatever changes a queue first locks its conversation's row. A lease ends when its row is deleted: by
its holder, by whoever finds the holder dead, or by erasure.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sqlalchemy import bindparam, delete, exists, func, insert, select, update

from pixagent.errors import LeaseLost, WrongUser
from pixagent.store.columns import Clock
from pixagent.store.database import Database
from pixagent.store.holders import EXPIRY, RENEW_SECONDS, Lease, is_gone, this_process
from pixagent.store.records import now
from pixagent.store.schema import configs, conversations, leases, spans, tool_calls, turns
from pixagent.store.transaction import Row, Transaction

_STATE = [column for column in conversations.c if column.name not in ("created_at", "active_at", "metadata")]
_BY_KEY = (
    select(*_STATE)
    .where(conversations.c.agent == bindparam("agent"), conversations.c.key == bindparam("key"))
    .with_for_update(key_share=True)
)
_CREATE = insert(conversations).values(turn_count=0, message_count=0, untold=False).returning(*_STATE)
_LOCK = (
    select(conversations.c.id).where(conversations.c.id == bindparam("id")).with_for_update(key_share=True)
)
_HAS_CONFIG = select(configs.c.id).where(configs.c.id == bindparam("config"))
_ALL = select(leases, (leases.c.expires < Clock()).label("expired"))
_in_queue = leases.c.conversation == bindparam("held")
_HEAD = _ALL.where(_in_queue).order_by(leases.c.ticket).limit(1)
_TAIL = select(func.max(leases.c.ticket), func.count()).where(_in_queue)
_this = (_in_queue, leases.c.token == bindparam("by"))
_my_ticket = select(leases.c.ticket).where(*_this).correlate(None).scalar_subquery()
_AHEAD = select(func.count()).where(_in_queue, leases.c.ticket < _my_ticket)
_JOIN = insert(leases).inline().values(expires=EXPIRY)
_RENEW = update(leases).where(*_this).values(expires=EXPIRY)
# A grant is not synced, so a crash of the database can turn a holder back into a waiter.
_FENCE = _RENEW.where(leases.c.turn.is_not(None))
_EXTEND = update(leases).values(expires=leases.c.expires + bindparam("seconds"))
_RELEASE = delete(leases).where(*_this).returning(leases.c.turn)
_EVICT = _RELEASE.where(leases.c.expires == bindparam("seen"))
UPDATE_TURN = update(turns).where(turns.c.id == bindparam("turn"))
UPDATE_CONVERSATION = update(conversations).where(conversations.c.id == bindparam("conversation"))
# A conversation that has only been labelled belongs to whoever takes its first turn.
_CLAIM = UPDATE_CONVERSATION.where(
    *(~exists().where(table.c.conversation == conversations.c.id) for table in (turns, spans))
).returning(*_STATE)
_of_turn = tool_calls.c.turn == bindparam("of")
_ORPHAN_CALLS = update(tool_calls).where(_of_turn, tool_calls.c.status == "running").values(status="unknown")
_RAN_TOOLS = select(exists().where(_of_turn, tool_calls.c.attempt.is_not(None)).label("ran"))
_CLOSE = UPDATE_TURN.values(duration_ms=func.coalesce(turns.c.duration_ms, 0) + bindparam("elapsed_ms"))


class StaleConfig(Exception):
    """The agent was reset or dropped after this handle was built."""


class Address(NamedTuple):
    """A conversation, and who asks for it."""

    agent: int
    config: int
    conversation_id: str
    user_id: str | None


@dataclass(frozen=True, slots=True)
class Waiting:
    """How many leases come first, and the token of the one that holds the conversation."""

    ahead: int
    holder: int


class Place(NamedTuple):
    """The head of a queue. `queued` is the lease's row, if it had to wait or is being granted again."""

    conversation: Row
    queued: Row | None


def enter(tx: Transaction, lease: Lease, address: Address) -> Place | Waiting:
    """Join the conversation's queue, making the conversation if need be. A `Place` must then be kept
    with `hold` or given up with `release`, in the same transaction."""
    conversation = find(tx, address)
    if not tx.all(_HAS_CONFIG, config=address.config):
        raise StaleConfig
    conversation = conversation or create(tx, address)
    if conversation.user_id is None and address.user_id is not None:
        conversation = tx.first(_CLAIM, conversation=conversation.id, user_id=address.user_id) or conversation
    check_owner(conversation, address.user_id)
    lease.conversation = conversation.id
    while (head := tx.first(_HEAD, held=conversation.id)) and head.token != lease.token:
        if not _is_dead(head):
            return Waiting(_ahead(tx, lease) or _join_tail(tx, lease), head.token)
        _evict(tx, head)
    return Place(conversation, head)


def ahead_of(tx: Transaction, lease: Lease) -> int:
    """How many a waiter still waits for; none if it is time to `enter` again. This only reads."""
    head = tx.first(_HEAD, held=lease.conversation)
    return 0 if head is None or head.token == lease.token or _is_dead(head) else _ahead(tx, lease)


def hold(tx: Transaction, lease: Lease, place: Place, turn: int) -> None:
    if place.queued:
        tx.run(_RENEW, held=lease.conversation, by=lease.token, turn=turn)
    else:
        _join(tx, lease, 0, turn)


def fence(tx: Transaction, lease: Lease) -> None:
    """Fail unless the lease is still held. It then stays held until this transaction ends."""
    if not tx.run(_FENCE, held=lease.conversation, by=lease.token):
        raise lost()


def release(tx: Transaction, lease: Lease) -> Row | None:
    """End the lease, and give its row if it was still there."""
    return tx.first(_RELEASE, held=lease.conversation, by=lease.token)


def make_up_for(tx: Transaction, seconds: float) -> None:
    """End a write that took this long. If it kept holders from renewing, give them that time back."""
    if tx.dialect.single_writer and seconds > RENEW_SECONDS:
        tx.run(_EXTEND, seconds=seconds)


def lost() -> LeaseLost:
    return LeaseLost(
        "This turn lost its conversation: its process stalled, the database crashed, or the conversation "
        "was deleted. Memory is unchanged. Call again with the same turn_id to resume."
    )


def find(tx: Transaction, address: Address) -> Row | None:
    """The conversation's row, locked if this is a write."""
    return tx.first(_BY_KEY, agent=address.agent, key=address.conversation_id)


def lock(tx: Transaction, conversation: int | None) -> None:
    if not tx.dialect.single_writer:
        tx.all(_LOCK, id=conversation)


def create(tx: Transaction, address: Address) -> Row:
    """Whoever loses a race to do this has their transaction run again, and then finds the conversation."""
    names = {"agent": address.agent, "key": address.conversation_id, "user_id": address.user_id}
    return tx.first(_CREATE, **names, created_at=now(), active_at=now())


def check_owner(conversation: Row, user_id: str | None) -> None:
    if conversation.user_id != user_id:
        owner = (
            "was started without a user_id" if conversation.user_id is None else "belongs to another user_id"
        )
        raise WrongUser(
            f"The conversation {conversation.key!r} {owner}. Pass the user_id of its first turn, or give "
            "each user a conversation_id of their own."
        )


def roll_back(
    tx: Transaction, conversation: int, turn: int, status: str, error: str | None, elapsed_ms: float | None
) -> None:
    """Record that a turn ended without an answer. If it ran tools, the next turn will be told."""
    tx.run(_ORPHAN_CALLS, of=turn)
    untold = status != "paused" and bool(tx.scalars(_RAN_TOOLS, of=turn)[0])
    ending = {"status": status, "error": error, "untold": untold, "finished_at": now()}
    tx.run(_CLOSE, turn=turn, **ending, elapsed_ms=elapsed_ms)
    changes = {"active_at": now(), "untold": True} if untold else {"active_at": now()}
    tx.run(UPDATE_CONVERSATION, conversation=conversation, **changes)


def recover(database: Database) -> None:
    """Mark as interrupted the turns of every holder that has died."""

    def evict(row: Row, tx: Transaction) -> None:
        lock(tx, row.conversation)
        _evict(tx, row)

    for row in filter(_is_dead, database.read(lambda tx: tx.all(_ALL))):
        database.write(partial(evict, row), synced=False)


def _ahead(tx: Transaction, lease: Lease) -> int:
    return int(tx.scalars(_AHEAD, held=lease.conversation, by=lease.token)[0])


def _join_tail(tx: Transaction, lease: Lease) -> int:
    last, length = tx.all(_TAIL, held=lease.conversation)[0]
    _join(tx, lease, last + 1, None)
    return int(length)


def _join(tx: Transaction, lease: Lease, ticket: int, turn: int | None) -> None:
    names = {"conversation": lease.conversation, "token": lease.token, "holder": this_process()}
    tx.run(_JOIN, **names, ticket=ticket, turn=turn)


def _is_dead(row: Row) -> bool:
    return bool(row.expired) or is_gone(row.holder, row.token)


def _evict(tx: Transaction, row: Row) -> None:
    """End a dead lease, unless it has been renewed since it was seen."""
    gone = tx.first(_EVICT, held=row.conversation, by=row.token, seen=row.expires)
    if gone and gone.turn is not None:
        roll_back(tx, row.conversation, gone.turn, "interrupted", "Its process died or stalled.", None)
