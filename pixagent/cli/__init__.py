"""The `pixagent` command. Rich is imported only by what draws on a terminal."""

import io
import os
import sys
from typing import NoReturn

import typer

from pixagent.cli import changing, reading
from pixagent.cli.chat import chat
from pixagent.cli.demo import demo
from pixagent.cli.options import Db
from pixagent.errors import PixagentError
from pixagent.store.cells import printable

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (demo, chat, *reading.COMMANDS, *changing.COMMANDS):
    app.command(command.__name__.removesuffix("_"))(command)
database = typer.Typer(help="Upgrade or back up the database.")
database.command()(changing.upgrade)
database.command()(changing.backup)
app.add_typer(database, name="db")


def _version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"pixagent {version('pixagent')}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def pixagent(
    context: typer.Context,
    db: Db = None,
    version: bool = typer.Option(False, "--version", callback=_version, help="Show the version and exit."),
) -> None:
    """Agents that live in SQL tables."""
    if db:
        os.environ["PIXAGENT_DB"] = db
    if context.invoked_subcommand is None:
        print(context.get_help())


def main() -> NoReturn:
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        sys.exit(app(prog_name="pixagent", standalone_mode=False))
    except typer.Abort:
        _fail("Nothing was changed. Answer y, or pass --yes.")
    except typer.TyperException as error:
        _fail(f"{getattr(error, 'format_message', error.__str__)()} See --help.", status=2)
    except (PixagentError, OSError) as error:
        _fail(str(error).replace("pass db=", "pass --db"))


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"pixagent: {printable(' '.join(message.split()))}", file=sys.stderr)
    sys.exit(status)
