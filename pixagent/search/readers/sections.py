"""What readers take and give."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pixagent.errors import InvalidInput
from pixagent.messages import Media

_LONGEST_HEADING = 200


class Unreadable(InvalidInput):
    """A file cannot be read. The message gives the cause and the fix, and leaves the file's name out."""


@dataclass(frozen=True)
class File:
    """`encoding` is the user's word on text that is not Unicode. `is_unicode` says that it is UTF-8."""

    data: bytes = field(repr=False)
    encoding: str | None = None
    is_unicode: bool = False


class Section(NamedTuple):
    """Text that belongs together. A page that is only a picture has that `scan` in place of text."""

    text: str
    heading: str | None = None
    page: int | None = None
    row: int | None = None
    scan: Media | None = None


class Outline:
    """Gathers text under the headings that it follows."""

    def __init__(self) -> None:
        self._sections: list[Section] = []
        self._path: list[tuple[int, str]] = []
        self._parts: list[str] = []

    def write(self, text: str) -> None:
        self._parts.append(text)

    def heading(self, level: int, title: str) -> None:
        """Start a section. A heading is kept even if no text follows it, or if it is too long to repeat."""
        self._close(level)
        title = " ".join(title.split())
        self._path = [*(above for above in self._path if above[0] < level), (level, title[:_LONGEST_HEADING])]
        if len(title) > _LONGEST_HEADING:
            self.write(f"{title}\n\n")

    def sections(self) -> list[Section]:
        self._close(0)
        return self._sections

    def _close(self, next_level: int) -> None:
        text, self._parts = "".join(self._parts), []
        path = " > ".join(title for _, title in self._path if title)
        if text.strip():
            self._sections.append(Section(text, path or None))
        elif path and self._path[-1][0] >= next_level:
            self._sections.append(Section("", path))
