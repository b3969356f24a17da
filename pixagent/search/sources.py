"""Turns what was passed to `Knowledge.add` into named files and texts."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeAlias

from pixagent.errors import InvalidInput
from pixagent.media import MAX_BYTES
from pixagent.search.readers import READERS, Unreadable
from pixagent.values import checked_text

Item: TypeAlias = str | os.PathLike[str]

MEDIA_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".heic"),
    *(".mp3", ".wav", ".m4a", ".aac", ".flac", ".ogg"),
    *(".mp4", ".mov", ".webm", ".mpeg", ".mkv", ".avi"),
)
LONGEST_NAME = 2_000  # bytes; PostgreSQL indexes no more than 2,700
_SENTENCE = re.compile(r"\n|\w[.!?\u3002\uff01\uff1f][\"')]?\s*$")


@dataclass(frozen=True)
class Source:
    """A file, or a text. One that was only `found` in a folder is skipped if it is of no type we read."""

    name: str
    path: Path | None = None
    text: str = ""
    found: bool = False

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower() if self.path else Path(self.name).suffix.lower()

    def read(self) -> bytes:
        if len(self.name.encode()) > LONGEST_NAME:
            raise Unreadable(f"Its name has over {LONGEST_NAME:,} bytes. Pass a shorter one as source=.")
        if self.path is None:
            return self.text.encode()
        if os.path.isdir(self.path):  # noqa: PTH112  # unlike Path's, this takes any string
            raise Unreadable("This folder is a link, or cannot be listed. Add it by its own name.")
        if not os.path.isfile(self.path):  # noqa: PTH113
            raise Unreadable("There is no such file. Download a URL first, and pass a text as text=.")
        if (size := self.path.stat().st_size) > MAX_BYTES:
            raise Unreadable(f"It has {size:,} bytes; the limit is {MAX_BYTES:,}. Split it.")
        return self.path.read_bytes()


def gather(
    items: Iterable[Item | Iterable[Item]], text: str | None, name: str | None
) -> tuple[list[Source], list[str]]:
    """The sources, each once, and the names of the folders that were searched for them."""
    flat = [one for item in items for one in _flat(item)]
    if not items and text is None:
        raise InvalidInput("There is nothing to add. Pass files, folders or text=.")
    if name is not None and (not checked_text("source", name) or len(flat) + (text is not None) != 1):
        raise InvalidInput("source= is a name for one file, folder or text. Add each by itself.")
    sources, folders = [] if text is None else [_text(text, name)], []
    for item in flat:
        if os.path.isdir(path := _absolute(item)):  # noqa: PTH112
            folders.append(name or name_of(path))
            sources += _in_folder(path, folders[-1])
        elif os.path.lexists(path) or not isinstance(item, str):
            sources.append(Source(name or name_of(path), path))
        elif _is_prose(item):
            sources.append(_text(item, name))
        else:
            sources += _matching(item, name)
    return list({source.name: source for source in sources}.values()), folders


def name_of(path: Item) -> str:
    """A file's absolute path. Bytes that are not text are escaped, so that no two files share a name."""
    return os.fsencode(_absolute(path).as_posix()).decode(errors="backslashreplace")


def _flat(item: Any) -> list[Item]:
    """Iterating over a dict, a data frame or an open file would add its keys, columns or lines."""
    is_one = isinstance(item, str | bytes) or hasattr(item, "keys") or hasattr(item, "read")
    items: list[Any] = list(item) if isinstance(item, Iterable) and not is_one else [item]
    for one in items:
        if not isinstance(one, str | os.PathLike):
            raise InvalidInput(f"Cannot add a {type(one).__name__}. Pass a path, a text or a list of those.")
        if not str(one).strip():
            raise InvalidInput("Cannot add a blank path or text. The current folder is '.'.")
    return items


def _absolute(path: Item) -> Path:
    text = os.fspath(path)
    return Path(os.path.abspath(os.path.expanduser(text) if "\0" not in text else text))  # noqa: PTH100, PTH111


def _is_prose(item: str) -> bool:
    """Whether a string that names no file is a text, and not a mistyped path."""
    is_named_like_a_file = item.lower().endswith((*READERS, *MEDIA_SUFFIXES)) or re.search(r"[/\\*]", item)
    return bool(_SENTENCE.search(item.strip())) or (len(item.split()) > 2 and not is_named_like_a_file)


def _text(text: str, name: str | None) -> Source:
    text = checked_text("text", text)
    return Source(name or f"text:{sha256(text.encode()).hexdigest()[:16]}", text=text)


def _matching(pattern: str, name: str | None) -> list[Source]:
    """The files that match a pattern, or else one source that will fail under the name as it was typed."""
    matches = glob.glob(os.path.expanduser(pattern), recursive=True) if not name else []  # noqa: PTH111, PTH207
    paths = [path for match in sorted(matches) if not (path := _absolute(match)).is_dir()]
    missing = Source(name or checked_text("A path", pattern), Path(pattern))
    return [Source(name_of(path), path, found=True) for path in paths] or [missing]


def _in_folder(root: Path, name: str) -> Iterator[Source]:
    """Hidden files, Word's lock files and linked folders are not followed."""

    def source(path: Path, found: bool) -> Source:
        inner = name_of(path).removeprefix(name_of(root)).lstrip("/")
        return Source(f"{name.rstrip('/')}/{inner}" if inner else name, path, found=found)

    unlisted: list[OSError] = []
    for folder, inner, files in os.walk(root, onerror=unlisted.append):
        inner[:] = sorted(child for child in inner if not child.startswith("."))
        links = [child for child in inner if Path(folder, child).is_symlink()]
        yield from (source(Path(folder, link), found=False) for link in links)
        shown = sorted(file for file in files if not file.startswith((".", "~$")))
        yield from (source(Path(folder, file), found=True) for file in shown)
    yield from (source(Path(error.filename), found=False) for error in unlisted)
