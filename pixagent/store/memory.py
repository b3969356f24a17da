"""An agent's memory as texts to search: each message, and each turn's tool results as one text.

Rewound turns stay in the index, since a rewind can be undone. A scope leaves them out.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

from sqlalchemy import BigInteger, ColumnElement, Text, bindparam, cast, func, select

from pixagent.messages import Json
from pixagent.store import index
from pixagent.store.columns import among, listed
from pixagent.store.history import SHOWN_OUTPUT
from pixagent.store.index import LAST_IN_LINE, LINE_BITS, MESSAGES, TOOL_RESULTS, Corpus, Range, Scope, key_of
from pixagent.store.records import TurnRecord
from pixagent.store.rows import ByName
from pixagent.store.schema import conversations, spans, tool_calls, turns
from pixagent.store.transaction import Row, Transaction
from pixagent.values import as_text, checked_id

_BATCH = 1_000

_t, _c, _later, _other = turns.c, conversations.c, turns.alias(), spans.alias()
_of_agent = _c.agent == bindparam("agent")


def _span_end(last_seq: ColumnElement[int]) -> ColumnElement[int]:
    """The number of a span's last message. `last_seq` is that of its last turn's first."""
    after = select(func.min(_later.c.seq)).where(_later.c.branch == spans.c.branch, _later.c.seq > last_seq)
    return func.coalesce(after.scalar_subquery() - 1, LAST_IN_LINE).label("last")


def _if_given(column: ColumnElement[str], name: str) -> ColumnElement[bool]:
    return cast(bindparam(name), Text).is_(None) | (column == bindparam(name))


_spans = (
    select(_c.key, _c.message_count, spans.c.branch, _span_end(spans.c.last_seq))
    .join_from(conversations, spans)
    .where(_of_agent, spans.c.last_seq > 0)
)
_OF_THREAD = _spans.where(_c.key == bindparam("thread"), _if_given(_c.user_id, "user_id"))
# `+ 0` steers SQLite to the index of users, which is the more selective.
_OF_USER = (
    select(*_spans.selected_columns)
    .join_from(conversations, spans)
    .where(_c.agent + 0 == bindparam("agent"), _c.user_id == bindparam("user_id"), spans.c.last_seq > 0)
)
_kept_by_some = select(func.max(_other.c.last_seq)).where(_other.c.branch == spans.c.branch).correlate(spans)
_REWOUND = select(spans.c.branch, _span_end(_kept_by_some.scalar_subquery())).where(
    spans.c.last_seq < spans.c.reach
)
_some = select(_c.message_count).where(_of_agent).limit(_BATCH).subquery()
_SIZE = select(func.count(), func.sum(_some.c.message_count), select(func.max(_t.id)).scalar_subquery())

_texts = (_t.id, _t.agent, _t.branch, _t.seq, _t.detailed, _t.user_message, _t.answer)
_BY_ID = select(*_texts).where(among(_t.id, "turns"), _t.status == "completed").order_by(_t.agent)
_PLACES = select(_t.branch, _t.seq, _t.detailed, _t.user_message.is_not(None) & _t.answer.is_not(None)).where(
    _t.agent == bindparam("agent"), _t.status == "completed"
)
_RESULTS = (
    select(tool_calls.c.turn, tool_calls.c.name, tool_calls.c.told, SHOWN_OUTPUT)
    .where(among(tool_calls.c.turn, "turns"), tool_calls.c.status == "ok")
    .order_by(tool_calls.c.turn, tool_calls.c.model_call, tool_calls.c.part)
)

_places = listed("places")
_place = cast(_places.c.value, BigInteger)
_thread = conversations.alias()
_seen_in = (
    select(_thread.c.key)
    .join_from(spans, _thread)
    .where(spans.c.branch == _t.branch, spans.c.last_seq >= _t.seq)
    .where(_if_given(_thread.c.key, "thread"), _if_given(_thread.c.user_id, "user_id"))
    .order_by(_thread.c.id)
    .limit(1)
)
_facts = (*_texts, _t.key, _t.started_at, _t.finished_at, _c.user_id)
_at_place = (_t.branch == _place // 2**LINE_BITS) & (_t.seq == _place.bitwise_and(LAST_IN_LINE))
_AT_PLACES = (
    select(*_facts, _seen_in.scalar_subquery().label("thread"))
    .select_from(_places.join(turns, _at_place).join(conversations))
    .where(_t.agent + 0 == bindparam("agent"))
)
_BY_TURN_ID = (
    select(*_facts, _c.key.label("thread"))
    .join_from(turns, conversations)
    .where(_t.agent == bindparam("agent"), among(_t.key, "turn_ids"), _t.status == "completed")
    .where(_c.user_id.is_not_distinct_from(bindparam("user_id")))
)
_OWNER = select(_t.agent, _c.user_id).join_from(turns, conversations).where(_t.id == bindparam("turn"))


@dataclass(frozen=True, slots=True)
class Hit(ByName):
    """A message that a search found, or with the role "tool" a turn's tool results.

    Scores order the hits of one search, and mean nothing beside another's. `hit["content"]` works too.
    """

    content: str
    role: Literal["user", "assistant", "tool"]
    turn_id: str
    conversation_id: str
    user_id: str | None
    seq: int
    timestamp: datetime
    score: float = 0


@dataclass(frozen=True, slots=True)
class Filter:
    """Which of an agent's memory to search. `shown` is a conversation, and where its window starts."""

    conversation_id: str | None = None
    user_id: str | None = None
    with_tools: bool = False
    shown: tuple[str, int] | None = None

    def __post_init__(self) -> None:
        for name in ("conversation_id", "user_id"):
            if getattr(self, name) is not None:
                checked_id(name, getattr(self, name))


@dataclass(frozen=True, slots=True)
class Memory(Corpus):
    agent: int

    @property
    def name(self) -> str:
        return f"a{self.agent}"

    def keys(self, tx: Transaction) -> Iterator[int]:
        for branch, seq, detailed, has_both in tx.plain(_PLACES, agent=self.agent):
            yield key_of(MESSAGES, branch, seq)
            if has_both:
                yield key_of(MESSAGES, branch, seq + 1)
            if detailed:
                yield key_of(TOOL_RESULTS, branch, seq)

    def texts(self, tx: Transaction, keys: Collection[int]) -> dict[int, str]:
        return {key: hit.content for key, hit in self._at(tx, keys, Filter()).items()}

    def hits(self, tx: Transaction, keys: Collection[int], only: Filter) -> dict[int, Hit]:
        """Those of the keys that are in memory now and pass the filter, whatever the index said."""
        return {key: hit for key, hit in self._at(tx, keys, only).items() if hit.conversation_id}

    def scope(self, tx: Transaction, only: Filter) -> Scope:
        is_whole = only.conversation_id is None and only.user_id is None
        ranges, size = self._everything(tx) if is_whole else self._threads(tx, only)
        if only.with_tools:
            ranges += [Range(first + TOOL_RESULTS, last + TOOL_RESULTS) for first, last in ranges]
        return Scope(ranges, size, is_whole)

    def _everything(self, tx: Transaction) -> tuple[list[Range], int]:
        rewound = [_range(row.branch, row.last + 1, LAST_IN_LINE) for row in tx.all(_REWOUND)]
        [(threads, messages, all_turns)] = tx.all(_SIZE, agent=self.agent)
        size = int(messages or 0) if threads < _BATCH else 2 * (all_turns or 0)
        return index.without([Range(MESSAGES, TOOL_RESULTS - 1)], rewound), size

    def _threads(self, tx: Transaction, only: Filter) -> tuple[list[Range], int]:
        if only.conversation_id is None:
            rows = tx.all(_OF_USER, agent=self.agent, user_id=only.user_id)
        else:
            rows = tx.all(_OF_THREAD, agent=self.agent, thread=only.conversation_id, user_id=only.user_id)
        longest = {row.branch: row.last for row in sorted(rows, key=attrgetter("last"))}
        thread, since = only.shown or (None, 0)
        shown = [
            _range(row.branch, since, row.last) for row in rows if row.key == thread and since <= row.last
        ]
        ranges = index.without([_range(branch, 0, last) for branch, last in longest.items()], shown)
        return ranges, sum({row.key: row.message_count for row in rows}.values())

    def _at(self, tx: Transaction, keys: Collection[int], only: Filter) -> dict[int, Hit]:
        # A turn's `seq` is that of its first message, so an answer is found one place back.
        places = {key % TOOL_RESULTS - back for key in keys for back in (0, 1)}
        rows = tx.all(
            _AT_PLACES, agent=self.agent, places=places, thread=only.conversation_id, user_id=only.user_id
        )
        found = _hits(tx, rows, with_tools=any(key >= TOOL_RESULTS for key in keys))
        return {key: found[key] for key in keys if key in found}


def index_turns(tx: Transaction, agent: int, branch: int, records: Sequence[TurnRecord]) -> None:
    """Index turns that have just got their `seq`, and whose tool calls are saved. An imported turn's
    record holds no calls, whatever the tables do."""
    results = _tool_results(tx, [record.id for record in records if record.is_detailed or not record.calls])
    texts = {key: text for record in records for key, _, text in _entries(branch, record, results)}
    index.add(tx, Memory(agent).name, texts)


def unindex_turns(tx: Transaction, ids: Sequence[int]) -> None:
    for start in range(0, len(ids), _BATCH):
        rows = tx.all(_BY_ID, turns=ids[start : start + _BATCH])
        results = _tool_results(tx, [row.id for row in rows if row.detailed])
        for agent, own in groupby(rows, attrgetter("agent")):
            texts = {key: text for row in own for key, _, text in _entries(row.branch, row, results)}
            index.remove(tx, Memory(agent).name, texts)


def recalled_by(tx: Transaction, turn: int, references: Sequence[Json]) -> list[Hit]:
    """The messages that a turn recalled, but for those erased since."""
    [(agent, user_id)] = tx.all(_OWNER, turn=turn)
    rows = tx.all(
        _BY_TURN_ID, agent=agent, user_id=user_id, turn_ids=[item["turn_id"] for item in references]
    )
    found = {(hit.turn_id, hit.role): hit for hit in _hits(tx, rows, False).values()}
    return [found[named] for item in references if (named := (item["turn_id"], item["role"])) in found]


def _range(branch: int, first: int, last: int) -> Range:
    return Range(key_of(MESSAGES, branch, 0) + first, key_of(MESSAGES, branch, last))


def _hits(tx: Transaction, rows: Sequence[Row], with_tools: bool) -> dict[int, Hit]:
    results = _tool_results(tx, [row.id for row in rows if row.detailed and with_tools])
    return {
        key: Hit(
            *(text, role, row.key, row.thread, row.user_id, key & LAST_IN_LINE),
            row.started_at if role == "user" else row.finished_at,
        )
        for row in rows
        for key, role, text in _entries(row.branch, row, results)
    }


def _entries(branch: int, turn: Row, results: dict[int, str]) -> Iterable[tuple[int, Any, str]]:
    """The key, role and text of each thing in a turn that can be found. Blank ones cannot."""
    entries = (
        (key_of(MESSAGES, branch, turn.seq), "user", turn.user_message),
        (key_of(MESSAGES, branch, turn.seq + (turn.user_message is not None)), "assistant", turn.answer),
        (key_of(TOOL_RESULTS, branch, turn.seq), "tool", results.get(turn.id)),
    )
    return [(key, role, text) for key, role, text in entries if text]


def _tool_results(tx: Transaction, ids: list[int]) -> dict[int, str]:
    """What each turn's model was shown of the calls that succeeded. That never changes after a commit."""
    shown = (
        [row for row in tx.all(_RESULTS, turns=ids) if not (row.told or {}).get("is_error")] if ids else []
    )
    return {
        turn: "\n".join(
            f"{row.name}: {row.told['text'] if row.told else as_text(row.output)}" for row in rows
        )
        for turn, rows in groupby(shown, attrgetter("turn"))
    }
