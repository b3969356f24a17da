"""The arguments that commands share, and the agent that one of them names."""

import os
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from pixagent.agent import Agent
from pixagent.errors import InvalidInput, PixagentError

Db = Annotated[
    str | None,
    typer.Option(
        "--db", metavar="URL", help="A URL or path. Default: PIXAGENT_DB, else .pixagent/agents.db."
    ),
]
Name = Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name.")]
AnyName = Annotated[str | None, typer.Argument(metavar="[AGENT]", help="An agent's name. Default: all.")]
Target = Annotated[
    str,
    typer.Argument(metavar="AGENT", help="A stored agent's name, or module:variable for one with its tools."),
]
User = Annotated[str | None, typer.Option("--user", "-u", metavar="ID", help="The user_id.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Form = Literal["table", "json", "csv"]
Format = Annotated[Form, typer.Option("--format", "-f", help="A piped table is tab-separated.")]


def open_agent(target: str, db: str | None) -> Agent:
    """Tools are code, which is not stored. `module:variable` imports the program that has them."""
    if ":" not in target:
        return Agent.load(target, db)
    if db:
        os.environ["PIXAGENT_DB"] = db
    sys.path.insert(0, str(Path.cwd()))
    module, _, variable = target.rpartition(":")
    try:
        agent = pkgutil.resolve_name(f"{module.removesuffix('.py').replace('/', '.')}:{variable}")
    except PixagentError:
        raise
    except Exception as error:
        raise InvalidInput(f"Cannot import {target}: {type(error).__name__}: {error}") from error
    if not isinstance(agent, Agent):
        raise InvalidInput(f"{target} is a {type(agent).__name__}. Name a variable that holds an Agent.")
    return agent
