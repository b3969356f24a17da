"""Stored vectors. A row without one is a text that waits for its embedder, so a crash loses no work.

pgvector is optional, so PostgreSQL holds plain arrays, and pgvector indexes a cast of them.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json
from sqlalchemy import bindparam, delete, func, select, text, update

from pixagent.store import index
from pixagent.store.columns import among
from pixagent.store.index import Corpus, Scope
from pixagent.store.schema import TERMS_TABLE, spaces, vectors
from pixagent.store.transaction import Transaction
from pixagent.values import dumps

Keys = NDArray[np.int64]
Floats = NDArray[np.float32]

_WIDEST_INDEXED = 2_000  # by pgvector

_v = vectors.c
_in_space = _v.space == bindparam("of")
_SPACE = select(spaces.c.id).where(
    spaces.c.corpus == bindparam("corpus"), spaces.c.embedder == bindparam("embedder")
)
_VERSION = select(spaces.c.version).where(spaces.c.id == bindparam("of"))
_NEXT_VERSION = (
    update(spaces)
    .where(spaces.c.id == bindparam("of"))
    .values(version=spaces.c.version + 1)
    .returning(spaces.c.version)
)
_waits = (_in_space, _v.version == 0)
_WAITING = select(_v.key).where(*_waits).order_by(_v.key).limit(bindparam("count"))
_HOW_MANY_WAIT = select(func.count()).where(*_waits)
_FILL = update(vectors).where(*_waits, _v.key == bindparam("at"))
_FILL_FROM_ARRAY = text(
    f"""UPDATE {vectors.name}
    SET version = :version, vector = (CAST(:numbers AS real[]))[(n - 1) * :width + 1 : n * :width]
    FROM json_array_elements_text(CAST(:keys AS json)) WITH ORDINALITY AS given (at, n)
    WHERE space = :of AND version = 0 AND key = at::bigint AND key BETWEEN :first AND :last"""
)
_DROP = delete(vectors).where(*_waits, among(_v.key, "keys"))
_PRESENT = select(_v.key).where(_in_space, among(_v.key, "keys"))

_STORED = {
    "sqlite": select(_v.key, _v.vector).where(_in_space),
    "postgresql": select(_v.key, func.array_send(_v.vector)).where(_in_space),
}
_batches = _v.version.between(bindparam("first"), bindparam("last"))
_OF_BATCHES = {name: query.where(_batches) for name, query in _STORED.items()}
_ONE = {name: query.where(_v.version > 0).limit(1) for name, query in _STORED.items()}
_IN_RANGES = {
    "sqlite": f"""json_each(:ranges) r CROSS JOIN {vectors.name} v WHERE v.space = :of
        AND v.key BETWEEN json_extract(r.value, '$[0]') AND json_extract(r.value, '$[1]')""",
    "postgresql": f"""json_array_elements(CAST(:ranges AS json)) r, LATERAL (
        SELECT * FROM {vectors.name} WHERE space = :of
        AND key BETWEEN (r ->> 0)::bigint AND (r ->> 1)::bigint OFFSET 0) v WHERE true""",
}
_OF_RANGES = {
    name: text(f"SELECT v.key, {vector} FROM {_IN_RANGES[name]} AND v.vector IS NOT NULL")
    for name, vector in (("sqlite", "v.vector"), ("postgresql", "array_send(v.vector)"))
}
_HAS_PGVECTOR = text("SELECT to_regtype('vector') IS NOT NULL")


def find_space(tx: Transaction, corpus: Corpus, embedder: str) -> int | None:
    return next(iter(tx.scalars(_SPACE, corpus=corpus.name, embedder=embedder)), None)


def make_space(tx: Transaction, corpus: Corpus, embedder: str) -> int:
    """Queue all that the corpus holds. The lock keeps a text from being added unseen meanwhile."""
    if not tx.dialect.single_writer:
        tx.script(f"LOCK TABLE {TERMS_TABLE} IN SHARE ROW EXCLUSIVE MODE")
    if (space := find_space(tx, corpus, embedder)) is None:
        space = tx.insert(spaces, corpus=corpus.name, embedder=embedder, version=0)
        index.enqueue(tx, space, corpus.keys(tx))
    return space


def waiting(tx: Transaction, space: int, count: int) -> list[int]:
    return tx.scalars(_WAITING, of=space, count=count)


def how_many_wait(tx: Transaction, space: int) -> int:
    return int(tx.scalars(_HOW_MANY_WAIT, of=space)[0])


def fill(tx: Transaction, space: int, asked: Sequence[int], keys: Sequence[int], matrix: Floats) -> None:
    """Store one batch, and stop waiting for those of `asked` that have no text. Batches commit in the
    order of their versions, because each locks its space's row."""
    if keys:
        store = _store_bytes if tx.dialect.name == "sqlite" else _store_arrays
        store(tx, space, tx.scalars(_NEXT_VERSION, of=space)[0], keys, matrix)
    tx.run(_DROP, of=space, keys=asked)


def version_of(tx: Transaction, space: int) -> int:
    return int(tx.scalars(_VERSION, of=space)[0])


def present(tx: Transaction, space: int, keys: Collection[int]) -> list[int]:
    return tx.scalars(_PRESENT, of=space, keys=keys)


def any_one(tx: Transaction, space: int) -> tuple[Keys, Floats]:
    return _decoded(tx, tx.plain(_ONE[tx.dialect.name], of=space))


def of_batches(tx: Transaction, space: int, first: int, last: int) -> tuple[Keys, Floats]:
    return _decoded(tx, tx.plain(_OF_BATCHES[tx.dialect.name], of=space, first=first, last=last))


def of_scope(tx: Transaction, space: int, scope: Scope) -> tuple[Keys, Floats]:
    return _decoded(tx, tx.plain(_OF_RANGES[tx.dialect.name], of=space, ranges=dumps(scope.ranges)))


def uses_pgvector(tx: Transaction, space: int) -> bool:
    return tx.dialect.name == "postgresql" and bool(tx.dialect.existing(tx, [_index_name(space)]))


def nearest(tx: Transaction, space: int, scope: Scope, query: Floats, count: int) -> tuple[Keys, Floats]:
    """The nearest keys and their cosines, by pgvector. Only a whole scope goes through its approximate
    index, which would miss most of what a filter allows. Needs a transaction."""
    distance = f"{_cast(len(query))} <#> CAST(:query AS vector)"
    rows = f"{vectors.name} WHERE space = {space}" if scope.is_whole else _IN_RANGES["postgresql"]
    tx.script(f"SET LOCAL hnsw.ef_search = {min(2 * count, 1000)}")
    found = tx.plain(
        text(
            f"SELECT key, -({distance}) FROM {rows} AND vector IS NOT NULL ORDER BY {distance} LIMIT {count}"
        ),
        query=f"[{_numbers(query)}]",
        **({} if scope.is_whole else {"of": space, "ranges": dumps(scope.ranges)}),
    )
    return np.array([row[0] for row in found], np.int64), np.array([row[1] for row in found], np.float32)


def _store_bytes(tx: Transaction, space: int, version: int, keys: Sequence[int], matrix: Floats) -> None:
    for key, vector in zip(keys, matrix.astype("<f4"), strict=True):
        tx.run(_FILL, of=space, at=key, version=version, vector=vector.tobytes())


def _store_arrays(tx: Transaction, space: int, version: int, keys: Sequence[int], matrix: Floats) -> None:
    """One statement slices them all from one array. The keys' bounds keep any plan from reading far."""
    if version == 1:
        _index_with_pgvector(tx, space, matrix.shape[1])
    given = {"keys": dumps(keys), "numbers": f"{{{_numbers(matrix.ravel())}}}", "width": matrix.shape[1]}
    tx.run(_FILL_FROM_ARRAY, of=space, version=version, first=min(keys), last=max(keys), **given)


def _index_with_pgvector(tx: Transaction, space: int, width: int) -> None:
    """It is made while the space is empty, when that takes no time."""
    if width <= _WIDEST_INDEXED and tx.plain(_HAS_PGVECTOR)[0][0]:
        tx.script(
            f"CREATE INDEX {_index_name(space)} ON {vectors.name}"
            f" USING hnsw (({_cast(width)}) vector_ip_ops) WHERE space = {space}"
        )


def _index_name(space: int) -> str:
    return f"{vectors.name}_near_{space}"


def _cast(width: int) -> str:
    return f"CAST(vector AS vector({width}))"


def _numbers(vector: Floats) -> str:
    """PostgreSQL refuses a number too small for a `real`, and rounding leaves none."""
    return to_json(vector.astype(np.float64).round(9).tolist())[1:-1].decode()


def _decoded(tx: Transaction, rows: list[Any]) -> tuple[Keys, Floats]:
    """PostgreSQL sends an array as five words of header, then each number after its length."""
    keys, data = np.array([row[0] for row in rows], np.int64), b"".join([row[1] for row in rows])
    if not rows:
        return keys, np.empty((0, 0), np.float32)
    if tx.dialect.name == "sqlite":
        return keys, np.frombuffer(data, "<f4").reshape(len(rows), -1)
    return keys, np.frombuffer(data, ">f4").reshape(len(rows), -1)[:, 6::2].astype(np.float32)
