"""Turns a file's bytes into sections of text, each with its place in the file.

A reader raises `Unreadable` rather than guess; docs/knowledge.md lists what each leaves out. Readers know
nothing of databases or models. Their parsers are imported on first use.
"""

from collections.abc import Callable, Iterator

from pixagent.search.readers.html import read_html
from pixagent.search.readers.office import read_pdf, read_word
from pixagent.search.readers.sections import File, Section, Unreadable
from pixagent.search.readers.tables import read_csv
from pixagent.search.readers.text import read_markdown, read_text

__all__ = ["READERS", "File", "Section", "Unreadable"]

READERS: dict[str, Callable[[File], Iterator[Section]]] = {
    **dict.fromkeys((".txt", ".text", ".rst", ".log"), read_text),
    **dict.fromkeys((".md", ".markdown", ".mdx"), read_markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), read_html),
    **dict.fromkeys((".csv", ".tsv"), read_csv),
    ".pdf": read_pdf,
    ".docx": read_word,
}
