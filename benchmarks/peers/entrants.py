"""Who takes part, how each is installed, and how a process of it is driven."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import psutil

from benchmarks import ROOT
from benchmarks.harness import environment, home, sqlite_bytes
from benchmarks.peers.contenders import Mode


@dataclass(frozen=True)
class Entrant:
    key: str
    title: str
    package: str
    requirements: tuple[str, ...]
    modes: tuple[Mode, ...] = get_args(Mode)

    @property
    def python(self) -> Path:
        return home() / self.key / "bin" / "python"

    def install(self) -> str:
        """Bring its environment up to the newest releases, and give its version."""
        if not self.python.exists():
            _uv("venv", "--python", sys.executable, self.python.parents[1])
        _uv("pip", "install", "--python", self.python, "--upgrade", "--compile-bytecode", *self.requirements)
        code = f"from importlib.metadata import version; print(version({self.package!r}))"
        return subprocess.check_output([self.python, "-c", code], text=True).strip()


OURS = Entrant("pixagent", "pixagent", "pixagent", ("--editable", f"{ROOT}[openai]"))
BARE = Entrant("bare", "Bare SDK", "openai", ("openai",))
PIXELAGENT = Entrant("pixelagent", "Pixelagent", "pixelagent", ("pixelagent[openai]",), ("chat", "tool"))
PEERS = (
    Entrant("openai_agents", "OpenAI Agents", "openai-agents", ("openai-agents",)),
    Entrant("agno", "Agno", "agno", ("agno[openai,sqlite]",)),
    Entrant("langgraph", "LangGraph", "langgraph", ("langchain[openai]", "langgraph-checkpoint-sqlite")),
    PIXELAGENT,
)


class Process:
    """A running `worker.Worker`."""

    def __init__(self, entrant: Entrant, path: Path, mode: Mode, url: str) -> None:
        self.entrant, self.path, self.log = entrant, path, path.with_suffix(".log")
        with self.log.open("w") as log:
            self.popen = subprocess.Popen(
                [entrant.python, "-m", "benchmarks.peers.worker", entrant.key, path, mode],
                cwd=path.parent,
                env=environment(OPENAI_BASE_URL=url, PIXELTABLE_HOME=str(path.parent / "pixeltable")),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def ask(self, *order: Any) -> Any:
        with suppress(BrokenPipeError):
            print(json.dumps(order), file=self.popen.stdin, flush=True)
        if line := self.popen.stdout.readline():
            return json.loads(line)
        raise RuntimeError(f"{self.entrant.title} stopped:\n{self.log.read_text()[-4000:]}")

    def size(self) -> int | None:
        if self.entrant is PIXELAGENT:
            return self.ask("size")
        return sqlite_bytes(self.path) if self.path.exists() else None

    def close(self) -> None:
        self.popen.kill()
        self.popen.communicate()


@contextmanager
def stopping_pixeltable(directory: Path) -> Iterator[None]:
    """Pixeltable leaves its PostgreSQL running."""
    try:
        yield
    finally:
        with suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
            pid = int((directory / "pixeltable" / "pgdata" / "postmaster.pid").read_text().split()[0])
            os.kill(pid, signal.SIGQUIT)
            psutil.wait_procs([psutil.Process(pid)], timeout=5)


def _uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)
