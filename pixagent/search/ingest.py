"""Takes sources through reading, describing and splitting into the store, one transaction for each."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

from pixagent.errors import MissingExtra, PixagentError
from pixagent.extras import needs
from pixagent.media import attach
from pixagent.messages import Media
from pixagent.search.describing import Describer
from pixagent.search.readers import READERS, File, Section, Unreadable
from pixagent.search.sources import MEDIA_SUFFIXES, Source
from pixagent.store.database import Database
from pixagent.store.documents import Chunk, Document, Documents
from pixagent.values import MAX_TEXT_LENGTH, checked_text, clean

MAX_SECTIONS = 250_000
_PARTIAL = " without scans"
_NEEDS_DESCRIBER = "Pass Knowledge(..., describer=) a model that can put it into words."


@dataclass
class Report:
    """What an `add` did, by source. `failed` and `skipped` give each one's reason.

    A source that failed keeps the chunks it had. `skipped` also names one that went in without some pages.
    """

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(names):,} {outcome}" for outcome, names in vars(self).items() if names)
        failures = (f"{name!r}: {reason}" for name, reason in self.failed.items())
        return "\n".join([f"Report({counts})", *failures])


@dataclass
class Ingest:
    """One call of `add`."""

    database: Database
    documents: Documents
    chunk_size: int
    describer: Describer | None
    encoding: str | None
    report: Report = field(default_factory=Report)

    def add(self, source: Source) -> None:
        stored = self.database.read(lambda tx: self.documents.digest(tx, clean(source.name)))
        try:
            document = self._changed(source, stored)
        except MissingExtra:
            raise
        except Exception as error:  # a disk or a describer may raise anything
            reason = (
                str(error) if isinstance(error, PixagentError) else f"It could not be read: {error!r:.300}"
            )
            self._note(self.report.failed, source, reason)
            return
        if document:
            self.database.write(lambda tx: self.documents.put(tx, document))
            (self.report.updated if stored else self.report.added).append(source.name)

    def _changed(self, source: Source, stored: str | None) -> Document | None:
        is_media = source.path is not None and source.suffix in MEDIA_SUFFIXES
        if source.found and not is_media and source.suffix not in READERS:
            self.report.skipped[source.name] = "Its type is unknown. If it is text, add it by its own name."
            return None
        data = source.read()
        digest = f"{sha256(data).hexdigest()} {self.chunk_size} {self.encoding}"
        if stored in (digest, digest if self.describer else digest + _PARTIAL):
            self.report.unchanged.append(source.name)
            return None
        if not data:
            raise Unreadable("It is empty.")
        return self._from_media(source, data, digest) if is_media else self._from_text(source, data, digest)

    def _from_media(self, source: Source, data: bytes, digest: str) -> Document | None:
        if not self.describer:
            outcome = self.report.skipped if source.found else self.report.failed
            self._note(outcome, source, f"It is an image, a recording or a video. {_NEEDS_DESCRIBER}")
            return None
        media = attach(source.path or data)
        return Document(source.name, digest, self._chunks([Section("", scan=media)]), media)

    def _from_text(self, source: Source, data: bytes, digest: str) -> Document:
        suffix = source.suffix if source.path or source.suffix not in (".pdf", ".docx") else ".txt"
        file = File(data, self.encoding, is_unicode=source.path is None)
        sections = _read(file, suffix)
        unread = [section.page for section in sections if section.scan and not self.describer]
        if unread and len(unread) == len(sections):
            raise Unreadable(f"It is a scan, with no text. {_NEEDS_DESCRIBER}")
        if unread:
            self._note(self.report.skipped, source, f"Pages {unread} are only pictures. {_NEEDS_DESCRIBER}")
        return Document(source.name, digest + _PARTIAL * bool(unread), self._chunks(sections))

    def _chunks(self, sections: Iterable[Section]) -> list[Chunk]:
        """Each starts with its headings, so that it is found by them, and can be read alone."""
        chunks = []
        for text, heading, page, row, scan in sections:
            text, heading = clean(self._words(scan) if scan else text).strip(), heading and clean(heading)
            for piece in self._splitter.chunks(text) if len(text) > self.chunk_size else [text]:
                if content := f"{heading or ''}\n\n{piece}".strip():
                    chunks.append(Chunk(content, heading, page, row))
        if not chunks:
            raise Unreadable("It holds no text.")
        return chunks

    def _words(self, media: Media) -> str:
        return checked_text("A description", self.describer(media)) if self.describer else ""

    @cached_property
    def _splitter(self) -> Any:
        with needs("knowledge"):
            from semantic_text_splitter import TextSplitter

        return TextSplitter(self.chunk_size, overlap=self.chunk_size // 10)

    def _note(self, outcome: dict[str, str], source: Source, reason: str) -> None:
        """Also logged, for a caller who does not look at the report."""
        outcome[source.name] = reason = "".join(filter(str.isprintable, reason))
        logging.getLogger("pixagent").warning("%r: %s", source.name, reason)


def _read(file: File, suffix: str) -> list[Section]:
    try:
        return list(_within_limits(READERS.get(suffix, READERS[".txt"])(file)))
    except PixagentError:
        raise
    except Exception as error:  # a parser may raise anything at a damaged file
        raise Unreadable(f"It is damaged, or is no {suffix} file: {error!r:.300}. Save it again.") from error


def _within_limits(sections: Iterable[Section]) -> Iterator[Section]:
    size = 0
    for count, section in enumerate(sections, 1):
        size += len(section.text) + len(section.heading or "")
        if size > MAX_TEXT_LENGTH or count > MAX_SECTIONS:
            raise Unreadable(
                f"It has over {MAX_TEXT_LENGTH:,} characters, or over {MAX_SECTIONS:,} rows or sections. "
                "Split it."
            )
        yield section
