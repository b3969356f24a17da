"""Decides what becomes of each tool call in a reply: it runs, is refused, or waits for approval."""

from typing import Any

from pixagent.errors import ApprovalRequired, ToolError
from pixagent.events import ToolCallEvent, ToolResultEvent
from pixagent.messages import Json
from pixagent.runtime.delegation import Handoff
from pixagent.runtime.drivers import Together
from pixagent.runtime.effects import Flow, resolved
from pixagent.runtime.executing import execute
from pixagent.runtime.requests import Question
from pixagent.runtime.turn import Turn
from pixagent.store.records import ModelCall, ToolRun, ToolStatus
from pixagent.tools.tool import Tool
from pixagent.values import clean

_UNKNOWN = "This call was interrupted and its outcome is unknown: it may or may not have taken effect."


def run_tools(turn: Turn, reply: ModelCall, question: Question) -> Flow[None]:
    """Give every call a result, or raise `ApprovalRequired` once all that can run has run."""
    runs = [run for run in reply.runs if run.result is None]
    if not runs:
        return
    if not any(getattr(turn.toolset.tools.get(run.call.name), "end", False) for run in runs):
        turn.check_budget()  # the model could not be asked about their results
    for run in runs:
        yield from turn.announce(ToolCallEvent(run.call))
    flows = [_settle(turn, reply, run, question) for run in runs]
    yield from flows[0] if len(flows) == 1 else Together(flows, turn.actor.settings.parallel_tools)
    for run in runs:
        if run.result:
            yield from turn.announce(ToolResultEvent(run.result))
    if not all(run.result for run in runs):
        raise ApprovalRequired("The turn waits for approval.")


def _settle(turn: Turn, reply: ModelCall, run: ToolRun, question: Question) -> Flow[None]:
    tool = turn.toolset.tools.get(run.call.name)
    if run.status == "unknown" and not (tool and tool.idempotent):
        run.settle("unknown", _UNKNOWN)
    elif run.approved is False:
        run.settle("denied", f"This call was denied and did not run. {run.error or ''}".strip())
    elif admitted := (yield from _admit(turn, reply, run, question)):
        yield from execute(turn, run, *admitted)
        if run.result:
            yield from turn.hook("after_tool", run.call, run.result)
        return
    turn.unsaved[run] = None


def _admit(
    turn: Turn, reply: ModelCall, run: ToolRun, question: Question
) -> Flow[tuple[Tool[..., Any], Json] | None]:
    """The tool and its validated arguments if the call may run now. If not, `run` says why."""
    refusal: ToolStatus = "error"
    try:
        tool = _tool_for(turn, reply, run, question)
        if isinstance(run.call.arguments, str):
            raise ToolError("Invalid arguments: they must be one JSON object.")
        values = tool.validate(run.call.arguments)
        refusal = "denied"
        yield from turn.hook("before_tool", run.call)
        if not run.approved and (
            run.status == "awaiting_approval" or (yield from resolved(tool.needs_approval(values)))
        ):
            run.status = "awaiting_approval"
            return None
    except ToolError as error:
        run.error = clean(str(error))
        run.settle(refusal, run.error)
        return None
    return tool, values


def _tool_for(turn: Turn, reply: ModelCall, run: ToolRun, question: Question) -> Tool[..., Any]:
    """Providers do not all keep to `tool_choice`, so it is enforced here."""
    tools, name = turn.toolset.tools, run.call.name
    allowed = () if question.tool_choice == "none" else question.allowed_tools or tools
    if name not in allowed:
        choices = f"Choose from: {', '.join(allowed)}." if allowed else "Answer without tools."
        raise ToolError(
            f"The tool {name!r} {'may not be used now' if name in tools else 'does not exist'}. {choices}"
        )
    handoffs = [other for other in reply.runs if isinstance(tools.get(other.call.name), Handoff)]
    if run in handoffs[1:]:
        raise ToolError("Only the first transfer in a reply is made.")
    return tools[name]
