"""HTML, as the text that a reader would see. Nothing that it links to is fetched."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pixagent.extras import needs
from pixagent.search.readers.sections import File, Outline, Section
from pixagent.search.readers.text import decoded

_UNSEEN = {"script", "style", "template", "iframe", "noembed", "noframes"}
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_PARAGRAPHS = (
    "p div section article aside header footer main nav table ul ol dl pre blockquote figure title hr"
)
_LINES = "br li tr dt dd caption figcaption address summary details form legend option"
# The line ends that a tag puts on each side of its text.
_BREAKS = dict.fromkeys(_LINES.split(), 1) | dict.fromkeys([*_PARAGRAPHS.split(), *_HEADINGS], 2)
_PERMALINKS = ("#", "¶")
_SPACE = re.compile(r"\s+")


def read_html(file: File) -> Iterator[Section]:
    return sections_of(decoded(file))


def sections_of(html: str) -> Iterator[Section]:
    with needs("knowledge"):
        from lxml import etree

    page: Any = _Page()
    parser = etree.HTMLParser(target=page, huge_tree=True, encoding="utf-8")
    yield from etree.fromstring(html.encode() or b" ", parser)


class _Page:
    """Takes the parser's events. No tree is built, so nesting has no limit."""

    def __init__(self) -> None:
        self._outline = Outline()
        self._title: list[str] | None = None
        self._unseen = self._preformatted = self._cells = 0
        self._gap = ""
        self._starts_row = False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._edge(tag, 1)
        if self._unseen:
            return
        if tag in _HEADINGS and not self._cells:
            self._title = self._title or []
        elif tag == "tr":
            self._starts_row = True
        elif tag in ("td", "th"):
            self.data("" if self._starts_row else " | ")
            self._starts_row = False
        elif tag == "sup":  # or 10<sup>3</sup> would read as 103
            self.data("^")
        elif tag == "img" and attributes.get("alt"):
            self.data(f" {attributes['alt']} ")

    def end(self, tag: str) -> None:
        if tag in _HEADINGS and self._title is not None:
            self._outline.heading(_HEADINGS[tag], "".join(self._title))
            self._title = None
        self._edge(tag, -1)

    def data(self, text: str) -> None:
        if self._unseen:
            return
        if self._title is not None:
            self._title.append("" if text.strip() in _PERMALINKS else text)
            return
        if not self._preformatted:
            text = _SPACE.sub(" ", text)
        words = text if self._preformatted else text.strip()
        if text.startswith(" ") and not self._preformatted:
            self._gap = self._gap or " "
        if words:
            self._outline.write(self._gap + words)
            self._gap = " " if text.endswith(" ") and not self._preformatted else ""

    def close(self) -> list[Section]:
        return self._outline.sections()

    def _edge(self, tag: str, step: int) -> None:
        self._unseen += step * (tag in _UNSEEN)
        self._preformatted += step * (tag == "pre")
        self._cells += step * (tag in ("td", "th"))
        if tag not in _BREAKS:
            return
        if self._title is not None or (self._cells and tag != "tr"):  # a row stays on one line
            self.data(" ")
        else:
            self._gap = "\n" * max(_BREAKS[tag], self._gap.count("\n"))
