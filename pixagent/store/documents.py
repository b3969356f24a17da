"""Each Knowledge's documents and their chunks. A document changes whole or not at all.

A chunk keeps its key for as long as its text stays, so an edit indexes and embeds only what is new. No
key is used twice. Writers to one collection take turns, by locking its row.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select, update

from pixagent.messages import Json, Media
from pixagent.store import index
from pixagent.store.columns import among
from pixagent.store.dialect import Dialect
from pixagent.store.index import Corpus, Range, Scope
from pixagent.store.rows import ByName
from pixagent.store.schema import chunks, collections, documents
from pixagent.store.transaction import Row, Transaction

_KEY_BITS = 40
_BATCH = 1_000

_k, _d, _c = collections.c, documents.c, chunks.c
_is_ours, _in_ours = _k.id == bindparam("of"), _d.collection == bindparam("of")
_is_source, _in_document = _d.source == bindparam("named"), _c.document == bindparam("at")
_COLLECTION = select(collections).where(_k.name == bindparam("named"))
_SET_EMBEDDER = update(collections).where(_is_ours)
_SIZE = select(_k.chunk_count).where(_is_ours)
_COUNT = (
    update(collections)
    .where(_is_ours)
    .values(chunk_count=_k.chunk_count + bindparam("more"), keys_used=_k.keys_used + bindparam("taken"))
    .returning(_k.keys_used)
)
_SOURCES = select(_d.source).where(_in_ours)
_DOCUMENT = select(_d.id, _d.digest).where(_in_ours, _is_source)
_ORIGINAL = select(_d.mime_type, _d.data).where(_in_ours, _is_source, _d.data.is_not(None))
_DROP_DOCUMENT = delete(documents).where(_d.id == bindparam("at"))
_TAKE_CHUNKS = delete(chunks).where(_in_document).returning(_c.key, _c.text)
_KEYS = select(_c.key).where(_c.key.between(bindparam("first"), bindparam("last")))
_TEXTS = select(_c.key, _c.text).where(among(_c.key, "keys"))
_PASSAGES = (
    select(_c.key, _c.text, _d.source, _c.page, _c.row, _c.heading, _d.mime_type)
    .join_from(chunks, documents)
    .where(among(_c.key, "keys"))
    .order_by(_c.key)
)


class Chunk(NamedTuple):
    text: str
    heading: str | None
    page: int | None
    row: int | None


class Document(NamedTuple):
    source: str
    digest: str
    chunks: Sequence[Chunk]
    original: Media | None = None


@dataclass(frozen=True, slots=True)
class Passage(ByName):
    """A chunk that a search found. Pages and rows count from 1.

    `mime_type` is set if the content is a description of an image, a recording or a video.
    Scores order the hits of one search, and mean nothing beside another's. `hit["content"]` works too.
    """

    content: str
    source: str
    page: int | None
    row: int | None
    heading: str | None
    mime_type: str | None
    score: float = 0


@dataclass(frozen=True, slots=True)
class Documents(Corpus):
    collection: int

    @property
    def name(self) -> str:
        return f"k{self.collection}"

    def keys(self, tx: Transaction) -> list[int]:
        return tx.scalars(_KEYS, **self._range._asdict())

    def texts(self, tx: Transaction, keys: Collection[int]) -> dict[int, str]:
        return dict(tx.all(_TEXTS, keys=keys))

    def scope(self, tx: Transaction) -> Scope:
        return Scope([self._range], tx.scalars(_SIZE, of=self.collection)[0], is_whole=True)

    def passages(self, tx: Transaction, keys: Collection[int]) -> dict[int, Passage]:
        return {key: Passage(*facts) for key, *facts in tx.all(_PASSAGES, keys=keys)}

    def sources(self, tx: Transaction) -> list[str]:
        return tx.scalars(_SOURCES, of=self.collection)

    def digest(self, tx: Transaction, source: str) -> str | None:
        found = tx.first(_DOCUMENT, of=self.collection, named=source)
        return found.digest if found else None

    def original(self, tx: Transaction, source: str) -> tuple[str, bytes] | None:
        return tx.first(_ORIGINAL, of=self.collection, named=source)

    def put(self, tx: Transaction, document: Document) -> None:
        """Add a document, or replace the one with its source."""
        count = len(document.chunks)
        fresh = self._range.first + self._count(tx, count, taken=count) - count
        before = self._take(tx, document.source)
        keys_of = defaultdict(list)
        for key, text in before.items():
            keys_of[text].append(key)
        keyed = {
            keys_of[chunk.text].pop() if keys_of.get(chunk.text) else key: chunk
            for key, chunk in enumerate(document.chunks, fresh)
        }
        self._insert(tx, document, keyed)
        self._in_batches(tx, index.remove, {key: text for key, text in before.items() if key not in keyed})
        self._in_batches(
            tx, index.add, {key: chunk.text for key, chunk in keyed.items() if key not in before}
        )

    def remove(self, tx: Transaction, sources: Iterable[str]) -> None:
        self._count(tx, 0)
        for source in sources:
            self._in_batches(tx, index.remove, self._take(tx, source))

    @property
    def _range(self) -> Range:
        first = index.CHUNKS | self.collection << _KEY_BITS
        return Range(first, first + 2**_KEY_BITS - 1)

    def _count(self, tx: Transaction, more: int, taken: int = 0) -> int:
        """Count chunks and take keys, which also locks the collection. Gives the keys used so far."""
        return int(tx.scalars(_COUNT, of=self.collection, more=more, taken=taken)[0])

    def _take(self, tx: Transaction, source: str) -> dict[int, str]:
        """Delete a document's rows, and give its chunks, which are still in the index."""
        if (found := tx.first(_DOCUMENT, of=self.collection, named=source)) is None:
            return {}
        texts = dict(tx.all(_TAKE_CHUNKS, at=found.id))
        tx.run(_DROP_DOCUMENT, at=found.id)
        self._count(tx, -len(texts))
        return texts

    def _insert(self, tx: Transaction, document: Document, keyed: Mapping[int, Chunk]) -> None:
        source, digest, _, original = document
        at = tx.insert(
            documents,
            collection=self.collection,
            source=source,
            digest=digest,
            added_at=datetime.now(UTC),
            mime_type=original and original.mime_type,
            data=original and original.data,
        )
        rows = (
            {"key": key, "document": at, "seq": seq, **chunk._asdict()}
            for seq, (key, chunk) in enumerate(keyed.items(), 1)
        )
        tx.cursor.executemany(_insert_chunks(tx.dialect), rows)

    def _in_batches(
        self,
        tx: Transaction,
        change: Callable[[Transaction, str, dict[int, str]], None],
        texts: dict[int, str],
    ) -> None:
        items = sorted(texts.items())
        for start in range(0, len(items), _BATCH):
            change(tx, self.name, dict(items[start : start + _BATCH]))


def find(tx: Transaction, name: str) -> Row | None:
    return tx.first(_COLLECTION, named=name)


def register(tx: Transaction, name: str, embedder: str | None, settings: Json | None) -> Row:
    """Make the collection if it is new. An embedder, if given, becomes its stored one."""
    tx.add(collections, name=name, chunk_count=0, keys_used=0)
    [collection] = tx.all(_COLLECTION, named=name)
    if embedder:
        tx.run(_SET_EMBEDDER, of=collection.id, embedder=embedder, embedder_settings=settings)
    return collection


@cache
def _insert_chunks(dialect: Dialect) -> str:
    return str(insert(chunks).compile(dialect=dialect.compiler))
