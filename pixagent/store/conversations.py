"""Changes to a conversation other than a turn: appending, forking, rewinding and labelling."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import bindparam, case, exists, func, select, update

from pixagent.errors import InvalidInput, NotFound
from pixagent.messages import Json, Media
from pixagent.store import contents, history, leases, turns
from pixagent.store.contents import Bodies, Content
from pixagent.store.holders import Lease
from pixagent.store.leases import UPDATE_CONVERSATION, Address, Waiting
from pixagent.store.records import now
from pixagent.store.schema import conversations, spans
from pixagent.store.schema import turns as turns_table
from pixagent.store.transaction import Row, Transaction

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
_messages = case((_t.user_message.is_(None) | _t.answer.is_(None), 1), else_=2).label("messages")
_path = history.path_to_tip(_t.branch, _messages)
_BRANCHES = select(
    _path.c.branch,
    func.max(_path.c.seq).label("last_seq"),
    func.count().label("turns"),
    func.sum(_path.c.messages).label("messages"),
).group_by(_path.c.branch)
_LEAVE_SPANS = update(spans).where(_mine).values(last_seq=0)
_REJOIN_SPAN = update(spans).where(_mine, spans.c.branch == bindparam("line"))
_shared, _theirs, _before = spans.alias(), spans.alias(), turns_table.alias()
_family = select(_shared.c.conversation).where(_shared.c.branch.in_(select(spans.c.branch).where(_mine)))
_TREE = (
    select(
        _t.key.label("turn_id"),
        _before.c.key.label("previous_turn_id"),
        conversations.c.key.label("conversation_id"),
        exists().where(_mine, spans.c.branch == _t.branch, spans.c.last_seq >= _t.seq).label("in_memory"),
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


def between_turns(tx: Transaction, lease: Lease, address: Address, change: Callable[[Row], T]) -> T | Waiting:
    """Make a change when its place in the conversation's queue comes up."""
    place = leases.enter(tx, lease, address)
    if isinstance(place, Waiting):
        return place
    leases.release(tx, lease)
    return change(place.conversation)


def append(tx: Transaction, address: Address, conversation: Row, exchanges: Sequence[Exchange]) -> None:
    if tx.all(_KEY_TAKEN, agent=address.agent, key=exchanges[0].turn_id):  # only the acknowledgement was lost
        return
    records = []
    for exchange in exchanges:
        bodies: Bodies = {}
        columns = {"attachments": contents.refer_to(exchange.media, bodies) or None, "status": "running"}
        record = turns.add(tx, address, conversation, exchange.turn_id, exchange.user_message, now(), columns)
        record.answer = exchange.answer
        contents.save(tx, bodies, record.id)
        records.append(record)
    turns.remember(tx, conversation, records, "appended", None)


def fork(tx: Transaction, address: Address, at: str | None, new_id: str, is_chosen: bool) -> None:
    origin = require(tx, address)
    tip = origin.tip if at is None else _reachable(tx, origin, at)
    new = address._replace(conversation_id=new_id, user_id=origin.user_id)
    if leases.find(tx, new):
        if is_chosen:
            raise InvalidInput(f"The conversation {new_id!r} exists. Give the fork another conversation_id.")
        return
    made = leases.create(tx, new)
    tx.run(
        UPDATE_CONVERSATION, conversation=made.id, forked_from=origin.id, forked_at=tip, prompt=origin.prompt
    )
    move_tip(tx, made.id, tip)


def rewind(tx: Transaction, conversation: Row, to: str | None) -> None:
    move_tip(tx, conversation.id, None if to is None else _reachable(tx, conversation, to))


def move_tip(tx: Transaction, conversation: int, tip: int | None) -> None:
    branches = tx.all(_BRANCHES, tip=tip, since=0)
    tx.run(_LEAVE_SPANS, of=conversation)
    for row in branches:
        tx.add(spans, conversation=conversation, branch=row.branch, last_seq=0, reach=row.last_seq)
        tx.run(_REJOIN_SPAN, of=conversation, line=row.branch, last_seq=row.last_seq)
    tx.run(
        UPDATE_CONVERSATION,
        conversation=conversation,
        tip=tip,
        branch=None,
        turn_count=sum(row.turns for row in branches),
        message_count=sum(row.messages for row in branches),
        active_at=now(),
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
    if not (found := tx.scalars(_REACHABLE, agent=conversation.agent, key=turn_id, of=conversation.id)):
        raise NotFound(f"{turn_id!r} is not a completed turn of {conversation.key!r}. See its tree().")
    return found[0]  # type: ignore[no-any-return]
