"""Changes to a conversation other than a turn: appending, forking, rewinding and labelling."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import bindparam, case, exists, func, select, update

from pixagent.errors import InvalidInput, NotFound
from pixagent.messages import Json, Media
from pixagent.store import contents, leases, turns
from pixagent.store.contents import Bodies, Content
from pixagent.store.database import Operation
from pixagent.store.leases import UPDATE_CONVERSATION, Address
from pixagent.store.records import now
from pixagent.store.schema import conversations, spans
from pixagent.store.schema import turns as turns_table
from pixagent.store.transaction import Row, Transaction
from pixagent.values import checked_id

T = TypeVar("T")

_t = turns_table.c
_mine = spans.c.conversation == bindparam("of")
_REACHABLE = select(_t.id).where(
    _t.agent == bindparam("agent"),
    _t.key == bindparam("key"),
    _mine,
    spans.c.branch == _t.branch,
    spans.c.reach >= _t.seq,
)
# The path to the turn `:tip`, as how much of each branch is on it. A branch is named by its first turn.
_first, _last = turns_table.alias(), turns_table.alias()
_end = select(_t.branch, _t.seq).where(_t.id == bindparam("tip")).cte("path", recursive=True)
_path = _end.union_all(
    select(_last.c.branch, _last.c.seq).where(_first.c.id == _end.c.branch, _last.c.id == _first.c.prev)
)
_PATH = select(_path)
_SPANS = select(spans.c.branch, spans.c.last_seq).where(_mine)
_RESIZE_SPAN = update(spans).where(_mine, spans.c.branch == bindparam("line"))
_in_memory = (_mine, spans.c.branch == _t.branch, spans.c.last_seq >= _t.seq)
_last_seq = _t.seq + case((_t.user_message.is_(None) | _t.answer.is_(None), 0), else_=1)
_MOVE_TIP = UPDATE_CONVERSATION.values(
    turn_count=select(func.count()).where(*_in_memory).scalar_subquery(),
    message_count=func.coalesce(select(_last_seq).where(_t.id == bindparam("last")).scalar_subquery(), 0),
)
_shared, _theirs, _before = spans.alias(), spans.alias(), turns_table.alias()
_family = select(_shared.c.conversation).where(_shared.c.branch.in_(select(spans.c.branch).where(_mine)))
_TREE = (
    select(
        _t.key.label("turn_id"),
        _before.c.key.label("previous_turn_id"),
        conversations.c.key.label("conversation_id"),
        exists().where(*_in_memory).label("in_memory"),
        _t.user_message,
        _t.answer.label("agent_response"),
        _t.started_at.label("timestamp"),
    )
    .select_from(turns_table.join(conversations).outerjoin(_before, _before.c.id == _t.prev))
    .where(_t.branch.in_(select(_theirs.c.branch).where(_theirs.c.conversation.in_(_family))))
    .order_by(_t.position, _t.seq)
)
TREE_COLUMNS = list(_TREE.selected_columns.keys())
_KEY_TAKEN = select(_t.id).where(_t.agent == bindparam("agent"), _t.key == bindparam("key"))


class Exchange(NamedTuple):
    """History from elsewhere: a user message, an answer, or both."""

    turn_id: str
    user_message: str | None
    media: tuple[Media, ...]
    answer: str | None


def require(tx: Transaction, address: Address) -> Row:
    """The conversation. With no `user_id`, the application itself is asking."""
    if (conversation := leases.find(tx, address)) is None:
        raise NotFound(f"There is no conversation {address.conversation_id!r}. See agent.conversations().")
    if address.user_id is not None:
        leases.check_owner(conversation, address.user_id)
    return conversation


def append(tx: Transaction, address: Address, conversation: Row, exchanges: Sequence[Exchange]) -> None:
    if tx.all(_KEY_TAKEN, agent=address.agent, key=exchanges[0].turn_id):  # only the acknowledgement was lost
        return
    records, start = [], time.monotonic()
    for exchange in exchanges:
        bodies: Bodies = {}
        columns = {"attachments": contents.refer_to(exchange.media, bodies) or None, "status": "running"}
        record = turns.add(tx, address, conversation, exchange.turn_id, exchange.user_message, now(), columns)
        record.answer = exchange.answer
        contents.save(tx, bodies, record.id)
        records.append(record)
    turns.remember(tx, conversation, records, "appended", None)
    leases.make_up_for(tx, time.monotonic() - start)


def starting(address: Address, make: Operation[T]) -> Operation[T]:
    """An operation that makes a conversation, which must be new."""
    made: dict[int, T] = {}

    def attempt(tx: Transaction) -> T:
        if (found := leases.find(tx, address)) is None:
            outcome = make(tx)
            return made.setdefault(require(tx, address).id, outcome)
        if found.id in made:  # only the acknowledgement was lost
            return made[found.id]
        raise InvalidInput(
            f"The conversation {address.conversation_id!r} exists. Delete it, or choose another id."
        )

    return attempt


def fork(tx: Transaction, address: Address, at: str | None, new_id: str) -> str | None:
    """Give the fork's owner, who is the origin's."""
    origin = require(tx, address)
    tip = origin.tip if at is None else _reachable(tx, origin, at)
    made = leases.create(tx, address._replace(conversation_id=new_id, user_id=origin.user_id))
    labels = {"forked_from": origin.id, "forked_at": tip, "prompt": origin.prompt}
    tx.run(UPDATE_CONVERSATION, conversation=made.id, **labels)
    move_tip(tx, made.id, tip)
    return origin.user_id  # type: ignore[no-any-return]


def rewind(tx: Transaction, conversation: Row, to: str | None) -> None:
    move_tip(tx, conversation.id, None if to is None else _reachable(tx, conversation, to))


def move_tip(tx: Transaction, conversation: int, tip: int | None) -> None:
    had, path = dict(tx.all(_SPANS, of=conversation)), dict(tx.all(_PATH, tip=tip))
    for branch in path.keys() - had.keys():
        tx.add(spans, conversation=conversation, branch=branch, last_seq=path[branch], reach=path[branch])
    for branch, last_seq in had.items():
        if last_seq != path.get(branch, 0):
            tx.run(_RESIZE_SPAN, of=conversation, line=branch, last_seq=path.get(branch, 0))
    tx.run(
        _MOVE_TIP, conversation=conversation, of=conversation, tip=tip, last=tip, branch=None, active_at=now()
    )


def label(tx: Transaction, address: Address, changes: Json) -> None:
    """Set `title`, `metadata` or `prompt`. A conversation that has not begun is made for `user_id`."""
    conversation = require(tx, address) if leases.find(tx, address) else leases.create(tx, address)
    bodies: Bodies = {}
    values: dict[str, Any] = dict(changes)
    if changes.get("prompt") is not None:
        values["prompt"] = Content.of(changes["prompt"]).into(bodies)
    contents.save(tx, bodies)
    tx.run(UPDATE_CONVERSATION, conversation=conversation.id, **values)
    contents.sweep(tx, [conversation.prompt])


def tree(tx: Transaction, address: Address) -> list[Row]:
    return tx.all(_TREE, of=require(tx, address).id)


def _reachable(tx: Transaction, conversation: Row, turn_id: str) -> int:
    key = checked_id("turn_id", turn_id)
    if not (found := tx.scalars(_REACHABLE, agent=conversation.agent, key=key, of=conversation.id)):
        raise NotFound(f"{key!r} is not a completed turn of {conversation.key!r}. See its tree().")
    return found[0]  # type: ignore[no-any-return]
