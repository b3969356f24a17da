"""A named set of documents that people and agents can search (docs/knowledge.md)."""

import codecs
import os
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, TypedDict, Unpack

from pixagent.errors import InvalidInput, NotFound
from pixagent.messages import Json, Media
from pixagent.models import Model
from pixagent.models.embedders import EmbedderSpec, Reranker, embedder_for, reranker_for, restore_embedder
from pixagent.search.describing import Describer, describer_for
from pixagent.search.finder import Finder, Hits, Style
from pixagent.search.ingest import Ingest, Report
from pixagent.search.progress import Progress, showing
from pixagent.search.sources import Item, gather, name_of
from pixagent.store import documents
from pixagent.store.documents import Documents, Passage
from pixagent.store.location import Location, connect
from pixagent.threads import in_thread
from pixagent.tools.tool import Tool
from pixagent.values import checked_id, checked_text

_ALONE = Style({0: 1}, reach=0)  # a chunk's key says nothing of its neighbours


class AddOptions(TypedDict, total=False):
    """How sources are added.

    Attributes:
        text: A text to add, which is never taken for a path.
        source: A name for the one file, folder or text, in place of its absolute path or its digest.
        encoding: That of the files that are not Unicode, in place of a guess.
        prune: Also remove the documents that are no longer in the given folders.
        progress: Whether to show a bar, or a function of the stage, the count and the total.
    """

    text: str | None
    source: str | None
    encoding: str | None
    prune: bool
    progress: Progress


class Knowledge:
    """Documents in the agents' database, split into chunks and found by their words and their meaning.

    Args:
        name: Building the same name again opens the same documents.
        db: As for `Agent`.
        embedder: "local", "provider/model-id", a function or an `Embedder`. Without one, the one last given
            is used; if there was none, search goes by words alone.
        reranker: "local" or a function, which orders the best hits anew.
        describer: A model, or a function of a `Media`, that puts images, recordings, videos and scanned
            pages into words.
        chunk_size: The most characters in a chunk, besides its headings.
    """

    def __init__(
        self,
        name: str,
        db: Location = None,
        embedder: EmbedderSpec | None = None,
        *,
        reranker: Reranker | str | None = None,
        describer: Model | str | Describer | None = None,
        chunk_size: int = 1_000,
    ) -> None:
        if type(chunk_size) is not int or not 50 <= chunk_size <= 100_000:
            raise InvalidInput(f"chunk_size must be a whole number from 50 to 100,000, not {chunk_size!r}.")
        self.name = checked_id("A Knowledge's name", name)
        self.chunk_size = chunk_size
        self.embedder = None if embedder is None else embedder_for(embedder)
        self._describer = None if describer is None else describer_for(describer)
        reranker = None if reranker is None else reranker_for(reranker)
        self._database = connect(db)
        self._documents = self._open()
        self._finder = Finder(self._database, self._documents, _ALONE, self.embedder, reranker)

    def add(self, *items: Item | Iterable[Item], **options: Unpack[AddOptions]) -> Report:
        """Add files, folders, patterns such as "docs/*.md", and texts. Only what changed is done again, so
        the same call also resumes one that was cut short. A bad file is in the report, and stops no other."""
        _check(options)
        sources, folders = gather(items, options.get("text"), options.get("source"))
        ingest = Ingest(
            self._database, self._documents, self.chunk_size, self._describer, options.get("encoding")
        )
        with showing(options.get("progress"), "reading") as advance:
            for done, source in enumerate(sources, 1):
                ingest.add(source)
                advance(done, len(sources))
        if options.get("prune"):
            unlisted = [source.name for source in sources if not source.found]
            stored = self.sources()
            gone = _under(stored, folders) - _under(stored, unlisted)
            ingest.report.removed = self._remove(gone - {source.name for source in sources})
        with showing(options.get("progress"), "embedding") as advance:
            self._finder.caught_up(advance)
        return ingest.report

    async def a_add(self, *items: Item | Iterable[Item], **options: Unpack[AddOptions]) -> Report:
        """`add`, for async code."""
        return await in_thread(lambda: self.add(*items, **options))

    def search(self, query: str, k: int = 5) -> Hits[Passage]:
        """The `k` chunks that fit any text best, best first."""
        found = self._finder.find(query, k, self._documents.scope, self._documents.passages)
        return Hits(replace(passage, score=score) for passage, score in found)

    async def a_search(self, query: str, k: int = 5) -> Hits[Passage]:
        """`search`, for async code."""
        return await in_thread(lambda: self.search(query, k))

    def original(self, source: str) -> Media:
        """The image, recording or video that a hit describes, as it was when it was added."""
        source = checked_text("source", source)
        if (found := self._database.read(lambda tx: self._documents.original(tx, source))) is None:
            raise NotFound(f"{self!r} has no image, recording or video called {source!r}.")
        return Media(*found, name=PurePosixPath(source).name)

    def sources(self) -> list[str]:
        """The name of each document."""
        return sorted(self._database.read(self._documents.sources))

    def remove(self, *sources: Item) -> list[str]:
        """Remove documents, or whole folders of them, by source or by path. Gives their sources."""
        stored, doomed = self.sources(), set[str]()
        for source in sources:
            named = os.fspath(source)
            if not (matches := named and (_under(stored, [named]) or _under(stored, [name_of(named)]))):
                raise NotFound(f"{self!r} has no source {named!r}, so nothing was removed. See sources().")
            doomed |= matches
        return self._remove(doomed)

    def as_tool(
        self, name: str | None = None, description: str | None = None, *, k: int = 5, originals: bool = False
    ) -> Tool[..., Any]:
        """A tool that searches these documents. With `originals`, a hit on an image, a recording or a video
        also shows the model that file."""
        description = description or (
            f"Search the documents in {self.name!r}. Gives the passages that fit best, each with its source."
        )
        return Tool(_Search(self, k, originals), name or f"search_{self.name}", description, idempotent=True)

    def __repr__(self) -> str:
        return f"Knowledge({self.name!r})"

    def _open(self) -> Documents:
        given = (self.embedder.name, self.embedder.settings()) if self.embedder else (None, None)
        stored = self._database.read(lambda tx: documents.find(tx, self.name))
        if stored is None or (self.embedder and given != (stored.embedder, stored.embedder_settings)):
            stored = self._database.write(lambda tx: documents.register(tx, self.name, *given))
        if self.embedder is None and stored.embedder:
            self.embedder = restore_embedder(stored.embedder, stored.embedder_settings)
        return Documents(stored.id)

    def _remove(self, sources: set[str]) -> list[str]:
        self._database.write(lambda tx: self._documents.remove(tx, sources))
        return sorted(sources)


class _Search:
    def __init__(self, knowledge: Knowledge, k: int, originals: bool) -> None:
        self._knowledge, self._k, self._originals = knowledge, k, originals

    def __call__(self, query: str) -> list[Json]:
        """Search.

        Args:
            query: A question, or the words to look for.
        """
        results, shown = [], set()
        for hit in self._knowledge.search(query, self._k):
            result = {name: hit[name] for name in ("source", "page", "row", "content") if hit[name]}
            if self._originals and hit.mime_type and hit.source not in shown:
                result["original"] = self._knowledge.original(hit.source)
                shown.add(hit.source)
            results.append(result)
        return results


def _under(sources: list[str], names: list[str]) -> set[str]:
    """Those of the sorted sources that have one of the names, or lie in a folder that has."""
    found = set[str]()
    for name in names:
        folder = name.rstrip("/")
        for first, end in ((name, f"{name}\0"), (f"{folder}/", f"{folder}0")):  # "0" follows "/"
            found.update(sources[bisect_left(sources, first) : bisect_left(sources, end)])
    return found


def _check(options: AddOptions) -> None:
    if unknown := options.keys() - AddOptions.__annotations__.keys():
        raise InvalidInput(f"add has no option {min(unknown)!r}; it has {list(AddOptions.__annotations__)}.")
    try:
        codecs.lookup(options.get("encoding") or "utf-8")
    except LookupError as error:
        raise InvalidInput(f"Python knows no encoding called {options['encoding']!r}.") from error
