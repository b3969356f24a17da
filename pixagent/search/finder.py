"""One search from start to end, for any corpus: evidence, ranking, the texts, and the reranker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

from pixagent.errors import InvalidInput
from pixagent.models.embedders import Embedder, Reranker
from pixagent.store import index
from pixagent.store.database import Database
from pixagent.store.index import Corpus, Scope
from pixagent.store.transaction import Transaction
from pixagent.values import checked_text
from pixagent.words import terms_asked

if TYPE_CHECKING:
    from pixagent.search.space import Space

MAX_HITS = 10_000
_QUERY_CHARACTERS = 10_000
_QUERY_TERMS = 64
_SPARE = 40  # candidates beyond those asked for, which their texts may move up


class HasContent(Protocol):
    @property
    def content(self) -> str: ...


Found = TypeVar("Found", bound=HasContent)


class Hits(list[Found]):
    """What a search found, best first."""


def _all_alike(text: str) -> float:
    return 1


@dataclass(frozen=True)
class Style:
    """How a kind of text is ranked. `ranking.rank` explains `spread` and `reach`; `worth` scales a score."""

    spread: Mapping[int, float]
    reach: int
    worth: Callable[[str], float] = _all_alike


@dataclass(frozen=True)
class Finder:
    database: Database
    corpus: Corpus
    style: Style
    embedder: Embedder | None = None
    reranker: Reranker | None = None

    def find(
        self,
        query: str,
        k: int,
        scope_of: Callable[[Transaction], Scope],
        load: Callable[[Transaction, Sequence[int]], Mapping[int, Found]],
    ) -> list[tuple[Found, float]]:
        """The best `k` with their scores. `load` gives what stands at those keys, and may be shown."""
        from pixagent.search.ranking import rank

        query = checked_text("The query", query).strip()[:_QUERY_CHARACTERS]
        if type(k) is not int or not 0 <= k <= MAX_HITS:
            raise InvalidInput(f"k must be a whole number from 0 to {MAX_HITS:,}, not {k!r}.")
        scope, terms = self.database.read(scope_of), terms_asked(query)[:_QUERY_TERMS]
        if not (query and k and scope.size):
            return []
        postings = self.database.read(lambda tx: index.postings(tx, self.corpus.name, terms, scope))
        nearest = None
        if space := self.caught_up():
            nearest = space.nearest(query, scope)
        scores = rank(postings, nearest, scope, self.style.spread, self.style.reach, 2 * k + _SPARE)
        loaded = self.database.read(lambda tx: load(tx, list(scores)))
        found = [(item, scores[key] * self.style.worth(item.content)) for key, item in loaded.items()]
        if self.reranker and found:
            reranked = self.reranker(query, [item.content for item, _ in found])
            found = [(item, float(score)) for (item, _), score in zip(found, reranked, strict=True)]
        return sorted(found, key=lambda pair: -pair[1])[:k]

    def caught_up(self, progress: Callable[[int, int], object] | None = None) -> "Space | None":
        """The embedder's space, once every text that waited has its vector."""
        if self.embedder is None:
            return None
        from pixagent.search.space import Space

        space = Space(self.database, self.corpus, self.embedder)
        space.catch_up(progress)
        return space
