"""Searching an agent's memory."""

from dataclasses import dataclass, replace

from pixagent.models.embedders import Embedder, Reranker
from pixagent.search.finder import Finder, Hits, Style
from pixagent.store.database import Database
from pixagent.store.memory import Filter, Hit, Memory


def _worth(text: str) -> float:
    """A short remark or a question seldom holds what is looked for."""
    is_question = text.rstrip().endswith(("?", "\uff1f"))
    return (0.8 + 0.2 * min(len(text) / 150, 1)) * (0.8 if is_question else 1)


# A match counts most for its own message, then for the reply and the follow-up, then for the two messages
# that led to it, and a little for the whole stretch of talk around it.
_SPREAD = dict.fromkeys(range(-8, 9), 0.2) | {-2: 0.45, -1: 0.45, 0: 1, 1: 0.62, 2: 0.62}
_TALK = Style(_SPREAD, reach=2, worth=_worth)


@dataclass(frozen=True)
class MemorySearch:
    """Without an embedder, it only reads."""

    database: Database
    agent: int
    embedder: Embedder | None = None
    reranker: Reranker | None = None

    @property
    def finder(self) -> Finder:
        return Finder(self.database, Memory(self.agent), _TALK, self.embedder, self.reranker)

    def find(self, query: str, k: int, only: Filter) -> Hits[Hit]:
        memory = Memory(self.agent)
        found = self.finder.find(
            query, k, lambda tx: memory.scope(tx, only), lambda tx, keys: memory.hits(tx, keys, only)
        )
        return Hits(replace(hit, score=score) for hit, score in found)
