"""The arguments that commands share, and the agent that one of them names."""

import os
import pkgutil
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from pixagent.agent import Agent
from pixagent.errors import ApprovalRequired, InvalidInput, PixagentError
from pixagent.store.agents import check_name
from pixagent.store.contents import tools_from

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
Thread = Annotated[
    str | None, typer.Option("--conversation", "-c", metavar="ID", help="The conversation_id.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Form = Literal["table", "json", "csv"]
Format = Annotated[Form, typer.Option("--format", "-f", help="A piped table is tab-separated.")]
NAME_THE_PROGRAM = "Name the agent as module:variable, such as app:agent."


def open_agent(target: str, db: str | None) -> Agent:
    """An agent that can take turns. Code is not stored, so `module:variable` imports a program's own."""
    if ":" in target:
        return _imported(target, db)
    agent = Agent.load(check_name(target), db)
    if agent.model.settings() is None:
        raise InvalidInput(f"The model {agent.model.name} exists only in its program. {NAME_THE_PROGRAM}")
    return agent


def missing_tools(agent: Agent) -> str:
    """The names of the tools that an agent was loaded without."""
    absent = agent._definition.absent_tools
    return ", ".join(tool.name for tool in tools_from(absent.text)) if absent else ""


@contextmanager
def pausing(target: str) -> Iterator[None]:
    """If a turn pauses, say how to go on from a shell."""
    try:
        yield
    except ApprovalRequired as paused:
        names = ", ".join(call.name for call in paused.calls)
        command = shlex.join(["pixagent", "approve", target, paused.calls[0].turn_id])
        raise ApprovalRequired(
            f"The turn waits for approval of {names}. Run `{command}`, or deny it."
        ) from None


def _imported(target: str, db: str | None) -> Agent:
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
