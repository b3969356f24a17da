"""The `pixagent` command."""

import sys

import typer

from pixagent.cli.demo import demo
from pixagent.cli.terminal import printable
from pixagent.errors import PixagentError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo)


@app.callback()
def pixagent() -> None:
    """Agents that live in SQL tables."""


def main() -> None:
    try:
        app()
    except PixagentError as error:
        sys.exit(f"pixagent: {printable(' '.join(str(error).split()))}")
