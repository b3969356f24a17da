"""What both benchmarks need: a place to work, a safe environment, and Markdown."""

import os
import platform
import re
import sqlite3
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks import ROOT

_KEPT = ("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH")


class Unfair(Exception):
    """Something did other work than was asked of it, so its time would mean nothing."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Unfair(complaint)


def home() -> Path:
    """Where environments and databases go: BENCHMARKS_HOME, or else a folder here that git ignores.

    It is not under /tmp, which may be in memory and then syncs for free.
    """
    path = Path(os.environ.get("BENCHMARKS_HOME") or ROOT).absolute() / ".benchmarks"
    path.mkdir(parents=True, exist_ok=True)
    (path / ".gitignore").write_text("*\n")
    return path


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=home(), prefix="run-") as name:
        Path(name).chmod(0o755)  # PostgreSQL runs as another user when we are root
        yield Path(name)


def environment(**more: str) -> dict[str, str]:
    """The variables for a measured process: none of the user's keys, and no telemetry."""
    return {name: os.environ[name] for name in _KEPT if name in os.environ} | {
        "PYTHONPATH": str(ROOT),
        "OPENAI_API_KEY": "dummy-key",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "AGNO_TELEMETRY": "false",
        "LANGSMITH_TRACING": "false",
        "AWS_EC2_METADATA_DISABLED": "true",
        **more,
    }


def sqlite_bytes(path: Path) -> int:
    """The size of the file once its write-ahead log is folded in."""
    with closing(sqlite3.connect(path)) as db:
        return db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def figure(value: float | None) -> str:
    """Three digits, or more before the point."""
    if value is None:
        return ""
    return f"{value:,.{(value < 99.95) + (value < 9.995)}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def machine() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{found[1] if found else platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )
