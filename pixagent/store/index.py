"""The keyword index over every searchable text, kept in the transaction that stores the text.

A text's key is its place: its kind, its line (a branch of turns, or a document) and its number in that
line. So a conversation is a few ranges of keys, and a text's neighbours have the neighbouring keys.
The index only says which keys hold a term. Ranking is done in `search/`, once for both databases.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, cast, delete, insert, literal, select, text, true

from pixagent.store.columns import among, listed
from pixagent.store.schema import TERMS_TABLE, spaces, vectors
from pixagent.store.transaction import Transaction
from pixagent.values import dumps
from pixagent.words import terms_in

LINE_BITS = 24
LAST_IN_LINE = 2**LINE_BITS - 1
KIND_SIZE = 2**61
MESSAGES, TOOL_RESULTS, CHUNKS = 0, KIND_SIZE, 2 * KIND_SIZE

_INDEXED_CHARACTERS = 1_000_000
_TERM_CHARACTERS = 200_000  # a tsvector holds 1 MB
_NARROW = 20_000

_ADD = {
    "sqlite": text(f"INSERT INTO {TERMS_TABLE} (rowid, terms) SELECT key, value FROM json_each(:entries)"),
    "postgresql": text(
        f"""INSERT INTO {TERMS_TABLE} SELECT key::bigint, array_to_tsvector(string_to_array(value, ' '))
        FROM json_each_text(CAST(:entries AS json))"""
    ),
}
_REMOVE = {
    "sqlite": text(
        f"""INSERT INTO {TERMS_TABLE} ({TERMS_TABLE}, rowid, terms)
        SELECT 'delete', key, value FROM json_each(:entries)"""
    ),
    "postgresql": text(
        f"""DELETE FROM {TERMS_TABLE}
        WHERE key = ANY (ARRAY(SELECT json_object_keys(CAST(:entries AS json))::bigint))"""
    ),
}
_POSTINGS_IN_RANGES = {
    "sqlite": text(
        f"""SELECT (
            SELECT group_concat(i.rowid) FROM json_each(:ranges) r CROSS JOIN {TERMS_TABLE}(t.value) i
            WHERE i.rowid BETWEEN json_extract(r.value, '$[0]') AND json_extract(r.value, '$[1]')
        ) FROM json_each(:terms) t"""
    ),
    "postgresql": text(
        f"""WITH asked AS MATERIALIZED (
            SELECT value::tsquery AS term FROM json_array_elements_text(CAST(:terms AS json))
        ), near AS MATERIALIZED (
            SELECT i.* FROM json_array_elements(CAST(:ranges AS json)) r, LATERAL (
                SELECT * FROM {TERMS_TABLE} WHERE key BETWEEN (r ->> 0)::bigint AND (r ->> 1)::bigint OFFSET 0
            ) i
        ) SELECT (SELECT string_agg(key::text, ',') FROM near WHERE terms @@ term) FROM asked"""
    ),
}
_ALL_POSTINGS = {
    "sqlite": text(f"SELECT (SELECT group_concat(rowid) FROM {TERMS_TABLE}(value)) FROM json_each(:terms)"),
    "postgresql": text(
        f"""SELECT (SELECT string_agg(key::text, ',') FROM {TERMS_TABLE} WHERE terms @@ value::tsquery)
        FROM json_array_elements_text(CAST(:terms AS json))"""
    ),
}
_keys, _of_corpus = listed("keys"), spaces.c.corpus == bindparam("corpus")
_waiting = select(spaces.c.id, cast(_keys.c.value, BigInteger), literal(0)).join_from(spaces, _keys, true())
_ENQUEUE = insert(vectors).from_select(["space", "key", "version"], _waiting.where(_of_corpus))
_ENQUEUE_IN = insert(vectors).from_select(
    ["space", "key", "version"], _waiting.where(spaces.c.id == bindparam("space_id"))
)
_DROP_VECTORS = delete(vectors).where(
    vectors.c.space.in_(select(spaces.c.id).where(_of_corpus)), among(vectors.c.key, "keys")
)


class Range(NamedTuple):
    first: int
    last: int


@dataclass(frozen=True, slots=True)
class Scope:
    """The keys that a search may see, as sorted ranges that do not overlap, and about how many they are.

    A whole scope is all of its corpus but for a few holes.
    """

    ranges: Sequence[Range]
    size: int
    is_whole: bool = False

    @property
    def is_narrow(self) -> bool:
        """Whether it is quicker to read these ranges than to read the corpus and keep them."""
        return not self.is_whole and self.size <= _NARROW


class Corpus(ABC):
    """Texts that are searched together: one agent's memory, or one Knowledge."""

    @property
    @abstractmethod
    def name(self) -> str:
        """A letter and a number, unlike any other corpus's."""

    @abstractmethod
    def keys(self, tx: Transaction) -> Iterable[int]:
        """The key of every text, for an embedder that starts from nothing."""

    @abstractmethod
    def texts(self, tx: Transaction, keys: Collection[int]) -> Mapping[int, str]:
        """The texts of those keys that still have one."""


def key_of(kind: int, line: int, number: int) -> int:
    return kind | line << LINE_BITS | number


def add(tx: Transaction, corpus: str, texts: Mapping[int, str]) -> None:
    """Index texts by their keys, and queue them for each embedder that the corpus has had."""
    tx.run(_ADD[tx.dialect.name], entries=_entries(corpus, texts))
    tx.run(_ENQUEUE, corpus=corpus, keys=texts)


def remove(tx: Transaction, corpus: str, texts: Mapping[int, str]) -> None:
    """The texts must be those that were added: FTS5 keeps no copy from which to tell their terms."""
    tx.run(_REMOVE[tx.dialect.name], entries=_entries(corpus, texts))
    tx.run(_DROP_VECTORS, corpus=corpus, keys=texts)


def enqueue(tx: Transaction, space: int, keys: Iterable[int]) -> None:
    tx.run(_ENQUEUE_IN, space_id=space, keys=keys)


def postings(tx: Transaction, corpus: str, terms: Sequence[str], scope: Scope) -> list[str]:
    """For each term, the keys that hold it, joined by commas. They may include keys outside the scope.

    A term is only letters and digits, so neither database can read it as an operator.
    """
    asked = dumps([f"{corpus}x{term}" for term in terms])
    if scope.is_narrow:
        rows = tx.plain(_POSTINGS_IN_RANGES[tx.dialect.name], terms=asked, ranges=dumps(scope.ranges))
    else:
        rows = tx.plain(_ALL_POSTINGS[tx.dialect.name], terms=asked)
    return [keys or "" for (keys,) in rows]


def without(ranges: Iterable[Range], holes: Iterable[Range]) -> list[Range]:
    """What is left of ranges that do not overlap, in order."""
    left, waiting = [], sorted(holes, reverse=True)
    for first, last in sorted(ranges):
        while waiting and waiting[-1].first <= last:
            hole = waiting[-1]
            left.append(Range(first, hole.first - 1))
            first = max(first, hole.last + 1)
            if hole.last > last:
                break
            waiting.pop()
        left.append(Range(first, last))
    return [kept for kept in left if kept.first <= kept.last]


def _entries(corpus: str, texts: Mapping[int, str]) -> str:
    """Each term starts with its corpus's name, so that no search reads another corpus's entries."""
    gap = f" {corpus}x"
    joined = {key: gap.join(["", *terms_in(texts[key][:_INDEXED_CHARACTERS])]) for key in sorted(texts)}
    return dumps({key: terms[:_TERM_CHARACTERS].strip() for key, terms in joined.items()})
