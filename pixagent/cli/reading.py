"""The commands that only read. None creates, upgrades or changes a database."""

import sys
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from pixagent.cli.options import AnyName, Db, Format, Name, Thread, User
from pixagent.cli.output import emit, note, printable_json
from pixagent.errors import InvalidInput, PendingCall
from pixagent.search.finder import MAX_HITS
from pixagent.search.memory import MemorySearch
from pixagent.store import conversations as threads
from pixagent.store import read, reports, teams, traces, turns, views
from pixagent.store.leases import Address
from pixagent.store.maintenance import ReadOnly, id_of
from pixagent.store.memory import Filter, Hit
from pixagent.store.rows import Rows
from pixagent.values import checked_id

Which = Annotated[str, typer.Argument(metavar="[CONVERSATION]", help="The conversation_id.")]
_MOST = 2**31 - 1
_HIT_COLUMNS = ["score", "conversation_id", "role", "content"]


def agents(db: Db = None, form: Format = "table") -> None:
    """List the agents."""
    emit(reports.overview(ReadOnly(db)), form)


def conversations(
    name: Name,
    user: User = None,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=0, max=_MOST, metavar="N")] = None,
    db: Db = None,
    form: Format = "table",
) -> None:
    """List an agent's conversations, the latest first."""
    database, _ = _open(name, db)
    table = read.table_of(database, name, views.CONVERSATIONS)
    if user is not None:
        table = table.where(table.user_id == checked_id("--user", user))
    if form == "table":
        table = table.select("conversation_id", "user_id", "title", "turn_count", "last_activity")
    emit(table.order_by("last_activity", asc=False).limit(limit).collect(), form)


def show(
    name: Name,
    conversation: Which = "default",
    turn: Annotated[str | None, typer.Option(metavar="ID", help="Show this turn, with its timeline.")] = None,
    last: Annotated[
        int, typer.Option("--last", "-n", min=0, max=_MOST // 4, metavar="N", help="Turns to show; 0 is all.")
    ] = 50,
    db: Db = None,
) -> None:
    """Show a conversation or one turn, with tool calls and cost."""
    from pixagent.cli import terminal

    database, agent = _open(name, db)
    if turn is not None:
        found = database.read(lambda tx: turns.find(tx, agent, checked_id("--turn", turn)))
        trace = database.read(lambda tx: traces.of_turn(tx, found.id))
        terminal.show_conversation([trace])
        terminal.show_timeline(trace)
        return
    address = Address(agent, 0, checked_id("CONVERSATION", conversation), None)
    thread = database.read(lambda tx: threads.require(tx, address))
    shown = database.read(lambda tx: traces.of_conversation(tx, thread, last or None))
    terminal.show_conversation(shown)
    if earlier := thread.turn_count - sum(trace.log.status == "completed" for trace in shown):
        note(f"Earlier turns not shown: {earlier:,}. Pass --last 0 for all.")


def search(
    name: Name,
    query: Annotated[str, typer.Argument(metavar="TEXT", help="A question, or the words to look for.")],
    conversation: Thread = None,
    user: User = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, max=MAX_HITS, metavar="N")] = 10,
    tools: Annotated[bool, typer.Option("--tools", help="Search tool results too.")] = False,
    db: Db = None,
    form: Format = "table",
) -> None:
    """Find messages by their words, the best first."""
    # No embedder: it would store the vectors that are missing.
    hits = MemorySearch(*_open(name, db)).find(query, limit, Filter(conversation, user, tools))
    names = _HIT_COLUMNS if form == "table" else [field.name for field in fields(Hit)]
    emit(Rows(names, [[hit[name] for name in names] for hit in hits]), form)


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One statement, or - for standard input.")],
    param: Annotated[
        list[str] | None, typer.Option("--param", "-p", metavar="NAME=TEXT", help="The value of :NAME.")
    ] = None,
    db: Db = None,
    form: Format = "table",
) -> None:
    """Run a query that only reads."""
    if bare := [item for item in param or () if "=" not in item]:
        raise InvalidInput(f"--param {bare[0]} has no value. Write --param NAME=TEXT.")
    params = dict(item.split("=", 1) for item in param or ())
    text = sys.stdin.read().removeprefix("\ufeff") if query == "-" else query
    emit(read.sql(text, params, ReadOnly(db)), form)


def usage(
    name: AnyName = None,
    by: Annotated[str, typer.Option(metavar="LIST", help=f"Any of: {','.join(reports.GROUPS)}.")] = "day",
    days: Annotated[int, typer.Option(metavar="N", help="UTC days, today included; 0 is all.")] = 30,
    user: User = None,
    db: Db = None,
    form: Format = "table",
) -> None:
    """Sum tokens and cost by day, agent, model or user."""
    groups = by.replace(",", " ").split()
    if unknown := set(groups) - reports.GROUPS.keys():
        raise InvalidInput(f"Cannot group by {min(unknown)!r}. Choose from: {', '.join(reports.GROUPS)}.")
    database = _open(name, db)[0] if name else ReadOnly(db)
    emit(reports.usage(database, name, days or None, user, groups), form)


def approvals(name: AnyName = None, user: User = None, db: Db = None, form: Format = "table") -> None:
    """List the tool calls that wait for approval."""
    database = ReadOnly(db)

    def waiting(name: str) -> list[PendingCall]:
        return database.read(lambda tx: teams.pending(tx, teams.paused(tx, id_of(tx, name)), user))

    names = [name] if name else reports.overview(database)["agent"]
    calls = [(name, *call) for name in names for call in waiting(name)]
    emit(Rows(["agent", *PendingCall._fields], calls), form)


def export(
    name: Name,
    conversation: Which = "default",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    db: Db = None,
) -> None:
    """Write a conversation as JSONL, with all that it holds."""
    from pixagent.store import exporting

    database, agent = _open(name, db)
    address = Address(agent, 0, checked_id("CONVERSATION", conversation), None)
    if output:
        exporting.export(database, address, output)
        return
    with TemporaryDirectory() as directory:  # so that a failure prints no half of a file
        exporting.export(database, address, path := Path(directory, "export.jsonl"))
        with path.open(encoding="utf-8", newline="\n") as lines:
            sys.stdout.writelines(map(printable_json, lines))


def _open(name: str, db: str | None) -> tuple[ReadOnly, int]:
    database = ReadOnly(db)
    return database, database.read(lambda tx: id_of(tx, name))


COMMANDS = (agents, conversations, show, search, sql, usage, approvals, export)
