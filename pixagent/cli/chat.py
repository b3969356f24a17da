"""`pixagent chat`. Answers go to standard output as they stream, and all else to standard error."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import typer

from pixagent.agent import Agent
from pixagent.cli.options import NAME_THE_PROGRAM, Db, Target, User, missing_tools, open_agent, pausing
from pixagent.conversation import Conversation
from pixagent.display import figures
from pixagent.errors import ApprovalRequired, InvalidInput, NotFound, PixagentError
from pixagent.events import Event, RunResult
from pixagent.messages import ToolCall
from pixagent.store.cells import brief, one_line, printable

_LINE_CHARACTERS = 200


def chat(
    target: Target,
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="Say only this; - is all of standard input.")
    ] = None,
    conversation: Annotated[
        str, typer.Option("--conversation", "-c", metavar="ID", help="The thread to start or continue.")
    ] = "default",
    user: User = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="NAME", help="provider/model-id, for a new agent.")
    ] = None,
    db: Db = None,
) -> None:
    """Talk to an agent. Ctrl-C cancels a turn; Ctrl-D leaves."""
    agent = _agent(target, model, db)
    thread = agent.conversation(conversation, user)
    if missing := missing_tools(agent):
        _aside(f"This chat goes without {missing}. {NAME_THE_PROGRAM}")
    with pausing(target):
        if message is None and sys.stdin.isatty():
            _converse(agent, thread)
        elif message is None:
            for line in filter(str.strip, sys.stdin):
                _answer(thread, line.rstrip("\r\n"))
        else:
            _answer(thread, sys.stdin.read() if message == "-" else message)


def _agent(target: str, model: str | None, db: str | None) -> Agent:
    """An agent that exists is loaded, since building it here would replace its prompt and settings."""
    try:
        agent = open_agent(target, db)
    except NotFound as error:
        if model is None or ":" in target:
            raise NotFound(f"{error} To start a new agent here, pass --model.") from None
        return Agent(target, model=model, db=db)
    if model not in (None, agent.model.name):
        raise InvalidInput(f"{agent.name} uses {agent.model.name}. Leave out --model, or choose a new name.")
    return agent


def _converse(agent: Agent, thread: Conversation) -> None:
    _aside(f"{agent.name} · {agent.model.name} · {thread.id} · Ctrl-C cancels a turn, Ctrl-D leaves")
    for message in _typed():
        try:
            _aside(figures.spent(_attended(agent, thread, message).usage) + "\n")
        except KeyboardInterrupt:
            _aside(" Cancelled.\n")
        except typer.Abort:
            _aside("\nUndecided. `pixagent approvals` lists the call.\n")
        except PixagentError as error:
            typer.secho(printable(f"{error}\n"), fg="red", err=True)


def _typed() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  # gives input() line editing and history
    while True:
        try:
            if (line := input("> ")).strip():
                yield line
        except KeyboardInterrupt:
            _aside("\nCtrl-D leaves.")
        except EOFError:
            print()
            return


def _attended(agent: Agent, thread: Conversation, message: str) -> RunResult:
    """A turn with someone at hand to decide on its calls."""
    try:
        return _answer(thread, message)
    except ApprovalRequired as paused:
        waiting = paused.calls
    while True:
        call = waiting[0]
        wanted = one_line(figures.call_text(ToolCall(call.name, call.arguments)))
        decide = agent.approve if typer.confirm(f"Allow {wanted}?", err=True) else agent.deny
        try:
            result = decide(call.turn_id, call_ids=[call.call_id])
        except ApprovalRequired as paused:
            waiting = paused.calls
        else:
            print(printable(result.text))
            return result


def _answer(thread: Conversation, message: str) -> RunResult:
    screen = _Screen()
    try:
        with thread.stream_invoke(message) as events:
            return next(filter(None, map(screen.show, events)))
    finally:
        screen.end_line()


class _Screen:
    """Prints one turn's events."""

    def __init__(self) -> None:
        self._line: list[str] = []
        self._last_said = ""

    def show(self, event: Event) -> RunResult | None:
        if event.type == "text":
            self._line.append(event.delta)
            print(printable(event.delta), end="", flush=True)
        elif event.type != "reasoning":
            self.end_line()
        if event.type == "tool_call":
            _aside(one_line(brief(figures.call_text(event.call), _LINE_CHARACTERS)))
        elif event.type == "tool_result":
            _aside(f"→ {one_line(brief(event.result.text, _LINE_CHARACTERS))}")
        elif event.type == "done":
            if event.result.text != self._last_said:  # a tool gave the answer
                print(printable(event.result.text), flush=True)
            return event.result
        return None

    def end_line(self) -> None:
        if self._line:
            self._last_said = "".join(self._line)
            self._line.clear()
            print(flush=True)


def _aside(text: str) -> None:
    typer.secho(printable(text), dim=True, err=True)
