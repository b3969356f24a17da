"""Where a case runs, and how it is timed. Every turn goes through a real SDK to the loopback server."""

import multiprocessing
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from uuid import uuid4

from sqlalchemy import Engine, NullPool, create_engine, make_url

from benchmarks.harness import environment, require, sqlite_bytes
from benchmarks.peers.contenders import MODEL, SYSTEM_PROMPT
from benchmarks.server import Server
from benchmarks.texts import passage
from pixagent import Agent
from tests.support.postgres import Cluster, find_binaries

Figure = tuple[str, float | str]
Figures = Iterator[Figure]
Measure = Callable[["Site", int], Figures]

KINDS = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
_numbers = count()


@dataclass(frozen=True)
class Site:
    """One kind of database. `admin_url` and `postmaster` are PostgreSQL's."""

    kind: str
    directory: Path
    server: Server
    admin_url: str = ""
    postmaster: int = 0

    @property
    def is_postgres(self) -> bool:
        return self.kind == "postgres"

    def run(self, measure: Measure, size: int) -> list[Figure]:
        """Measure in a new process, which inherits no other case's memory or caches."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(self._run_here, measure, size).result()

    def database(self, name: str | None = None) -> str:
        """The URL of a new database, or of the one that an earlier case made under this name."""
        name = name or f"db_{uuid4().hex}"
        if not self.is_postgres:
            return f"sqlite:///{self.directory / name}.db"
        if not ask(self.admin_url, f"SELECT 1 FROM pg_database WHERE datname = '{name}'"):
            ask(self.admin_url, f"CREATE DATABASE {name}")
        return make_url(self.admin_url).set(database=name).render_as_string(hide_password=False)

    def bytes_in(self, db: str) -> int:
        if self.is_postgres:
            return ask(db, "SELECT pg_database_size(current_database())")[0]
        return sqlite_bytes(Path(make_url(db).database))

    def version(self) -> str:
        return f"PostgreSQL {ask(self.admin_url, 'SHOW server_version')[0].split()[0]}"

    def _run_here(self, measure: Measure, size: int) -> list[Figure]:
        variables = environment(OPENAI_BASE_URL=self.server.url())
        os.environ.clear()
        os.environ.update(variables)
        os.chdir(self.directory)
        return list(measure(self, size))


@contextmanager
def sites(kinds: Iterable[str], directory: Path, server: Server) -> Iterator[list[Site]]:
    def postgres() -> Site:
        require(binaries := find_binaries(), "PostgreSQL was not found. Set PG_BIN, or pass --db sqlite.")
        tempfile.tempdir = str(directory)  # the same disk as SQLite's
        cluster = stack.enter_context(Cluster(binaries, fsync=True))
        postmaster = int((cluster.home / "data" / "postmaster.pid").read_text().split()[0])
        return Site("postgres", directory, server, cluster.url("postgres"), postmaster)

    with ExitStack() as stack:
        yield [postgres() if kind == "postgres" else Site(kind, directory, server) for kind in kinds]


def engine_for(db: str) -> Engine:
    return create_engine(db, poolclass=NullPool, isolation_level="AUTOCOMMIT")


def ask(db: str, statement: str) -> Any:
    """Run SQL on a connection of its own, and give the first row if there is one."""
    with engine_for(db).connect() as connection:
        result = connection.exec_driver_sql(statement)
        return result.first() if result.returns_rows else None


def agent_in(db: str, name: str = "support", **options: Any) -> Agent:
    return Agent(name, SYSTEM_PROMPT, **{"model": f"openai-chat/{MODEL}", **options}, db=db)


def prompt() -> str:
    """200 characters, new each time."""
    return passage(f"prompt {next(_numbers)}")


def history(messages: int) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[n % 2], "content": prompt()} for n in range(messages)]


def running(*command: str | Path) -> Callable[[], object]:
    return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def once(work: Callable[[], object]) -> float:
    """Milliseconds."""
    start = perf_counter()
    work()
    return 1000 * (perf_counter() - start)


def medians(*works: Callable[[], object], rounds: int, warm_up: int = 1) -> list[float]:
    """The median milliseconds of each. They take turns, so that a slow moment falls on all alike."""
    times = [[once(work) for work in works] for _ in range(warm_up + rounds)]
    return [median(column) for column in zip(*times[warm_up:], strict=True)]
