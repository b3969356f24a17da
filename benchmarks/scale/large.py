"""Work in a database that already holds many messages."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from time import sleep
from unittest import mock

import psutil

from benchmarks.harness import require
from benchmarks.peers.contenders import order_status
from benchmarks.scale.filling import TURNS_OF_A_USER, filled
from benchmarks.scale.sites import Figures, Site, agent_in, ask, engine_for, medians, once, prompt, running
from pixagent.store.location import connect

_QUERY_SECONDS = 10
_COUNTERS = {
    "write transactions": "pg_snapshot_xmax(pg_current_snapshot())::text::bigint",
    "WAL flushes": "(SELECT wal_sync FROM pg_stat_wal)",
    "rows inserted": "tup_inserted",
    "rows updated": "tup_updated",
    "rows deleted": "tup_deleted",
    "WAL (KB)": "(pg_current_wal_insert_lsn() - '0/0') / 1000",
}


def turn(site: Site, messages: int) -> Figures:
    agents = (filled(site, messages)[0], agent_in(site.database(), tools=[order_status]))
    large, empty = medians(*(_in_short_threads(agent.chat, "turn") for agent in agents), rounds=400)
    yield "Chat turn (ms)", large
    yield "÷ one in an empty database", large / empty


def writes(site: Site, messages: int) -> Figures:
    """What one turn asks of the server, as a mean over 500 that come one at a time."""
    if not site.is_postgres:
        return
    import psycopg

    (agent, db), turns = filled(site, messages), 500
    for title, call in (("Chat turn", agent.chat), ("Turn with one tool call", agent.tool_call)):
        take, before = _in_short_threads(call, title), _server_counters(site, db)
        with mock.patch.object(
            psycopg.Cursor, "execute", autospec=True, side_effect=psycopg.Cursor.execute
        ) as sent:
            for _ in range(turns):
                take()
        yield f"{title}: statements", sent.call_count / turns
        for name, value in _server_counters(site, db).items():
            yield f"{title}: {name}", (value - before[name]) / turns


def documented_queries(site: Site, messages: int) -> Figures:
    """Each runs once on the driver, as from any SQL client."""
    db = filled(site, messages)[1]
    with closing(engine_for(db).raw_connection()) as pooled:
        connection = pooled.dbapi_connection
        for title, query in _queries(db):
            limit = threading.Timer(
                _QUERY_SECONDS, connection.cancel if site.is_postgres else connection.interrupt
            )
            limit.start()
            try:
                yield f"{title} (ms)", once(lambda: connection.execute(query).fetchall())  # noqa: B023
            except connection.Error:
                yield (
                    f"{title} (ms)",
                    "needs its page's data" if limit.is_alive() else f"over {_QUERY_SECONDS} s",
                )
            limit.cancel()


def command_line(site: Site, messages: int) -> Figures:
    db, program = filled(site, messages)[1], Path(sys.executable).with_name("pixagent")
    for words in ("--help", "agents", "show support thread-3", "usage support"):
        command = running(program, *words.split(), *(() if words == "--help" else ("--db", db)))
        yield f"`pixagent {words}` (ms)", medians(command, rounds=3, warm_up=0)[0]


def forget(site: Site, messages: int) -> Figures:
    agent, erased = filled(site, messages)[0], {}
    yield "Deleting a thread of 20 turns (ms)", once(agent.conversation("thread-2").delete)
    yield "Forgetting a user of 100 turns (ms)", once(lambda: erased.update(agent.forget(user_id="user-1")))
    require(erased["turns"] == TURNS_OF_A_USER, f"It forgot {erased}.")


def _in_short_threads(call: Callable[..., str], name: str) -> Callable[[], str]:
    """Takes a turn, and starts a new conversation after every 20."""
    numbers = count()
    return lambda: call(prompt(), conversation_id=f"{name}-{next(numbers) // 20}")


def _server_counters(site: Site, db: str) -> dict[str, float]:
    """A backend reports its counts and its CPU time when it ends, so ours are ended first."""
    connect(db).engine.dispose()
    sleep(0.5)
    row = ask(
        db, f"SELECT {', '.join(_COUNTERS.values())} FROM pg_stat_database WHERE datname = current_database()"
    )
    server = psutil.Process(site.postmaster)
    seconds = 0.0
    for process in (*server.children(), server):
        with suppress(psutil.NoSuchProcess):  # its time has passed to the server's own count of children
            seconds += sum(process.cpu_times()[:4])
    return dict(zip(_COUNTERS, map(float, row), strict=True)) | {"server CPU (ms)": 1000 * seconds}


def _queries(db: str) -> Iterator[tuple[str, str]]:
    """The docs' queries, each titled by its page and heading, and turned to the views of "support"."""
    from tests.test_docs import PAGES, statements

    for page in PAGES:
        text, seen = page.read_text(encoding="utf-8"), []
        for query in statements(page, db):
            if re.match(r"(--.*\n|\s)*(SELECT|WITH)\b", query):
                heading = re.findall(r"^#+ (.*)", text[: text.find(query.strip())], re.MULTILINE)[-1]
                seen.append(heading)
                number = f" {seen.count(heading)}" * (seen.count(heading) > 1)
                ours = re.sub(
                    r"\b(FROM|JOIN) (?!pixagent)\w+_(memory|agent|tools|config)\b", r"\1 support_\2", query
                )
                yield f"{page.stem}: {heading}{number}", ours
