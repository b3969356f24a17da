"""The commands that change or copy a database. Those that destroy anything ask first."""

from pathlib import Path
from typing import Annotated, Final

import typer

from pixagent.agent import Agent
from pixagent.cli.options import (
    NAME_THE_PROGRAM,
    Db,
    Name,
    Target,
    Thread,
    User,
    Yes,
    missing_tools,
    open_agent,
    pausing,
)
from pixagent.display.figures import counted
from pixagent.errors import InvalidInput
from pixagent.store import maintenance, reports
from pixagent.store.cells import printable
from pixagent.store.location import connect

Turn = Annotated[str, typer.Argument(metavar="TURN", help="The turn_id, as `approvals` lists it.")]
Calls = Annotated[
    list[str] | None, typer.Option("--call", metavar="ID", help="Only this call. Default: all that wait.")
]
_ERASED: Final = ("conversations", "turns", "tool_calls", "attachments")


def import_(
    name: Name,
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `export` wrote.")],
    conversation: Thread = None,
    user: User = None,
    db: Db = None,
) -> None:
    """Add an exported conversation to an agent, as a new thread.

    It keeps its owner, and its id unless --conversation gives another.
    """
    from pixagent.store.archive import Archive

    agent = Agent.load(name, db)
    thread = agent.conversation(conversation or Archive(path).threads[0].labels.conversation_id, user)
    print(printable(f"Imported {counted(len(thread.import_(path)), 'turn')} as {thread.id}."))


def approve(target: Target, turn: Turn, call: Calls = None, db: Db = None) -> None:
    """Approve a paused turn's calls, and finish the turn."""
    agent = open_agent(target, db)
    if missing := missing_tools(agent):
        raise InvalidInput(f"Only the program of {target} can run {missing}. {NAME_THE_PROGRAM}")
    with pausing(target):
        print(printable(agent.approve(turn, call).text))


def deny(
    target: Target,
    turn: Turn,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What the model is told.")] = "",
    call: Calls = None,
    db: Db = None,
) -> None:
    """Deny a paused turn's calls, and finish the turn."""
    with pausing(target):
        print(printable(open_agent(target, db).deny(turn, reason, call).text))


def forget(
    name: Name,
    user: Annotated[str, typer.Argument(metavar="USER", help="The user_id.")],
    yes: Yes = False,
    db: Db = None,
) -> None:
    """Erase all that an agent holds about one user."""
    agent = Agent.load(name, db)
    if threads := len(agent.conversations(user)):
        _confirm(f"Erase {counted(threads, 'conversation')} of {user!r} with {name} for good?", yes)
    erased = agent.forget(user)
    counts = [counted(erased[kind], kind[:-1].replace("_", " ")) for kind in _ERASED]
    print(f"Erased {', '.join(counts)}.")


def drop(name: Name, yes: Yes = False, db: Db = None) -> None:
    """Delete an agent with all its history and views."""
    database = connect(db, create=False)
    database.read(lambda tx: maintenance.id_of(tx, name))
    [row] = reports.overview(database, name)
    held = f"{counted(row['conversations'], 'conversation')} and {counted(row['turns'], 'turn')}"
    _confirm(f"Delete {name}, with {held}, from {database} for good?", yes)
    maintenance.drop(database, name)
    print(f"Dropped {name}.")


def upgrade(db: Db = None) -> None:
    """Bring the database to this version's format, or create it."""
    database, before, after = maintenance.upgrade(db)
    done = "is up to date, at" if before == after else f"went from {before} to" if before else "was set up in"
    print(f"{database} {done} format {after}.")


def backup(path: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")], db: Db = None) -> None:
    """Copy the whole database, safely while it is in use."""
    maintenance.backup(db, path)
    print(f"Wrote {path} ({path.stat().st_size:,} bytes).")


def _confirm(question: str, yes: bool) -> None:
    if not yes:
        typer.confirm(printable(question), abort=True, err=True)


COMMANDS = (approve, deny, import_, forget, drop)
