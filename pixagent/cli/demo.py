"""`pixagent demo`: a short conversation through the real engine, and the rows it leaves."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from pixagent.agent import Agent
from pixagent.errors import TurnFailed
from pixagent.events import StepResult
from pixagent.messages import Request, ToolCall
from pixagent.models import MockModel
from pixagent.runtime.hooks import AgentHooks, StepContext
from pixagent.store.read import get_table, sql

NAME = "support_demo"
QUERY = (
    f"SELECT status, count(*) AS turns, sum(output_tokens) AS output_tokens FROM {NAME}_agent GROUP BY status"
)
_PROMPT = "You help customers. Be brief."
_DOOMED = "Please call me Grace from now on."


def order_status(order_id: str) -> dict[str, str]:
    """Look up where an order is."""
    return {"order_id": order_id, "status": "shipped"}


class _Outage(AgentHooks):
    """Fails one turn after the model has replied, to show the rollback."""

    def after_step(self, context: StepContext, result: StepResult) -> None:
        if context.task_input == _DOOMED:
            raise ConnectionError("a staged outage")


def _recall_name(request: Request) -> str:
    said = " ".join(message.text for message in request.messages)
    return f"Your name is {next((name for name in ('Grace', 'Ada') if name in said), 'unknown to me')}."


def _script() -> MockModel:
    lookup = ToolCall("order_status", {"order_id": "A-1"})
    return MockModel(
        ["Hello, Ada! How can I help?", lookup, "Order A-1 has shipped.", "Of course, Grace.", _recall_name]
    )


def demo(
    model: Annotated[str | None, typer.Option(help="A real model, such as openai/gpt-6-luna.")] = None,
    db: Annotated[
        str | None, typer.Option(help="Keep the tables here, in place of a temporary file.")
    ] = None,
) -> None:
    """Hold a short conversation, and show the rows it leaves."""
    with ExitStack() as stack:
        db = db or str(Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)), "demo.db"))
        _show(model, db)


def _show(model_name: str | None, db: str) -> None:
    from pixagent.cli import terminal

    def say(call: Callable[[str], str], message: str) -> None:
        terminal.say("you", message)
        terminal.say("agent", call(message))

    def heading(text: str) -> None:
        terminal.console.print(f"\n{text}", style="bold", soft_wrap=True)

    model = model_name or _script()
    print(f"Model: {model_name or 'MockModel, with scripted replies. Pass --model for a real one.'}")
    agent = Agent(NAME, _PROMPT, model, tools=[order_status], hooks=_Outage(), db=db, evolve=True)

    heading("A conversation with a tool")
    say(agent.chat, "Hello, my name is Ada.")
    say(agent.tool_call, "Where is order A-1?")

    heading("A turn that fails is rolled back")
    try:
        say(agent.chat, _DOOMED)
    except TurnFailed as error:
        terminal.say("error", str(error))

    heading("The agent, opened again by name")
    say(Agent.load(NAME, db=db, model=model).chat, "What is my name?")

    for kind, columns in (
        ("memory", ("seq", "role", "content")),
        ("agent", ("status", "user_message", "agent_response")),
        ("tools", ("tool_name", "arguments", "tool_output", "status")),
    ):
        heading(f"{NAME}_{kind}")
        terminal.show_rows(get_table(f"{NAME}.{kind}", db).select(*columns).collect())
    heading(QUERY)
    terminal.show_rows(sql(QUERY, db=db))
