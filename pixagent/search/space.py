"""One embedder's vectors for one corpus: keeping them up to date, and finding the nearest."""

import threading
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from pixagent.errors import InvalidInput
from pixagent.models.embedders import Embedder
from pixagent.search.ranking import closeness_of, is_within
from pixagent.store import vectors
from pixagent.store.database import Database
from pixagent.store.index import Corpus, Scope
from pixagent.store.transaction import Transaction
from pixagent.store.vectors import Floats, Keys
from pixagent.threads import at_fork

NEAREST = 300
_BATCH = 256
_BATCHES_A_BLOCK = 64
_SMALL_BLOCK = 4_096


class Space:
    """Cheap to make: what is worth keeping lives in a `_Held`, which a process has once for each space."""

    def __init__(self, database: Database, corpus: Corpus, embedder: Embedder) -> None:
        self._database = database
        self._corpus = corpus
        self._embedder = embedder
        self._id = database.read(lambda tx: vectors.find_space(tx, corpus, embedder.name)) or database.write(
            lambda tx: vectors.make_space(tx, corpus, embedder.name)
        )
        self._held = _held.setdefault(database, {}).setdefault(self._id, _Held())

    def catch_up(self, progress: Callable[[int, int], object] | None = None) -> None:
        """Embed every text that was waiting when this was called. `progress` gets the count and total."""
        self._check_embedder()
        done, total = 0, self._database.read(lambda tx: vectors.how_many_wait(tx, self._id))
        while done < total and (embedded := self._embed_batch()):
            done += embedded
            if progress:
                progress(min(done, total), total)

    def nearest(self, query: str, scope: Scope) -> tuple[Keys, Floats]:
        """The keys nearest to the query in meaning, and how close each is."""
        [vector] = self._embedder.embed([query], is_query=True)
        if self._database.read(lambda tx: vectors.uses_pgvector(tx, self._id)):
            keys, cosines = self._database.snapshot(
                lambda tx: _top(*vectors.nearest(tx, self._id, scope, vector, NEAREST), scope)
            )
        elif scope.is_narrow:
            keys, matrix = self._database.read(lambda tx: vectors.of_scope(tx, self._id, scope))
            keys, cosines = _top(keys, matrix.reshape(-1, len(vector)) @ vector, scope)
        else:
            keys, cosines = self._database.read(lambda tx: self._held.nearest(tx, self._id, vector, scope))
        return keys, closeness_of(cosines, is_all=len(keys) < NEAREST)

    def _embed_batch(self) -> int:
        with self._held.embedding:
            asked = self._database.read(lambda tx: vectors.waiting(tx, self._id, _BATCH))
            if asked:
                texts = self._database.read(lambda tx: self._corpus.texts(tx, asked))
                matrix = self._embedder.embed(list(texts.values()))
                self._database.write(lambda tx: vectors.fill(tx, self._id, asked, list(texts), matrix), False)
        return len(asked)

    def _check_embedder(self) -> None:
        """A name cannot show that the model behind it was swapped, so try it on one stored text."""
        if self._held.is_checked:
            return
        keys, matrix = self._database.read(lambda tx: vectors.any_one(tx, self._id))
        for text in self._database.read(lambda tx: self._corpus.texts(tx, keys.tolist())).values():
            if not self._embedder.made(text, matrix[0]):
                raise InvalidInput(
                    f"{self._embedder.name} now gives other vectors than those stored. Give the new model "
                    "a name of its own: FunctionEmbedder(function, name=...)."
                )
        self._held.is_checked = True


class _Held:
    """A whole space in memory, for searches too wide to read it each time. It loads only what is new."""

    def __init__(self) -> None:
        self.embedding = threading.Lock()
        self.is_checked = False
        self._lock = threading.Lock()
        self._version = 0
        self._blocks: list[tuple[Keys, Floats]] = []

    def nearest(self, tx: Transaction, space: int, vector: Floats, scope: Scope) -> tuple[Keys, Floats]:
        with self._lock:
            self._load(tx, space)
            blocks = list(self._blocks)
        if not blocks:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        cosines = np.concatenate([matrix @ vector for _, matrix in blocks])
        while True:
            top = _top(np.concatenate([keys for keys, _ in blocks]), cosines, scope)
            if not (erased := set(top[0].tolist()) - set(vectors.present(tx, space, top[0].tolist()))):
                return top
            for keys, _ in blocks:
                keys[np.isin(keys, list(erased))] = -1  # which no scope holds

    def _load(self, tx: Transaction, space: int) -> None:
        latest = vectors.version_of(tx, space)
        while self._version < latest:
            last = min(self._version + _BATCHES_A_BLOCK, latest)
            keys, matrix = vectors.of_batches(tx, space, self._version + 1, last)
            if len(keys) and self._blocks and len(self._blocks[-1][0]) < _SMALL_BLOCK:
                earlier = self._blocks.pop()
                keys, matrix = np.concatenate([earlier[0], keys]), np.concatenate([earlier[1], matrix])
            self._blocks += [(keys, matrix)] if len(keys) else []
            self._version = last


def _top(keys: Keys, cosines: Floats, scope: Scope) -> tuple[Keys, Floats]:
    allowed = is_within(keys, scope)
    keys, cosines = keys[allowed], cosines[allowed]
    best = np.argpartition(cosines, -NEAREST)[-NEAREST:] if len(keys) > NEAREST else slice(None)
    return keys[best], cosines[best]


_held: WeakKeyDictionary[Database, dict[int, _Held]] = WeakKeyDictionary()
at_fork(after_in_child=_held.clear)
