"""Decides what becomes of each tool call in a reply: it runs, is refused, or waits for approval."""

from typing import Any

from pixagent.errors import ApprovalRequired, ToolError
from pixagent.events import ToolCallEvent, ToolResultEvent
from pixagent.messages import Json
from pixagent.runtime.answers import allowed_in
from pixagent.runtime.delegation import Handoff
from pixagent.runtime.drivers import Together
from pixagent.runtime.effects import Flow, resolved
from pixagent.runtime.executing import execute
from pixagent.runtime.requests import Question
from pixagent.runtime.tracing import traced_tool
from pixagent.runtime.turn import Turn
from pixagent.store.records import ModelCall, ToolRun, ToolStatus
from pixagent.tools.tool import Tool
from pixagent.values import clean

_UNKNOWN = "This call was interrupted and its outcome is unknown: it may or may not have taken effect."


def run_tools(turn: Turn, reply: ModelCall, question: Question) -> Flow[None]:
    """Give every call a result, or raise `ApprovalRequired` once all that can run has run.

    All are judged, in order, before any runs, so that overlapping them changes no decision.
    """
    runs = [run for run in reply.runs if run.result is None]
    if not runs:
        return
    if not any(run.call.name in turn.toolset.enders for run in runs):
        turn.check_budget()  # the model could not be asked about their results
    flows = []
    for run in runs:
        yield from turn.announce(ToolCallEvent(run.call))
    for run in runs:
        if _is_open(turn, run) and (admitted := (yield from _admit(turn, reply, run, question))):
            flows.append(_run(turn, run, *admitted))
        else:
            turn.unsaved[run] = None
    yield from _all_of(turn, flows)
    for run in runs:
        if run.result:
            yield from turn.announce(ToolResultEvent(run.result))
    if not all(run.result for run in runs):
        raise ApprovalRequired("The turn waits for approval.")


def _all_of(turn: Turn, flows: list[Flow[None]]) -> Flow[None]:
    if len(flows) > 1:
        yield from turn.save()  # so that each has only its own row to write
        yield from Together(flows, turn.actor.settings.parallel_tools)
    elif flows:
        yield from flows[0]


def _run(turn: Turn, run: ToolRun, tool: Tool[..., Any], values: Json) -> Flow[None]:
    yield from traced_tool(turn, run, execute(turn, run, tool, values))
    if run.result:
        yield from turn.hook("after_tool", run.call, run.result)


def _is_open(turn: Turn, run: ToolRun) -> bool:
    """False, once `run` says why, if an earlier attempt or a person has ruled the call out."""
    tool = turn.toolset.tools.get(run.call.name)
    if run.status == "unknown" and not (tool and tool.idempotent):
        run.settle("unknown", _UNKNOWN)
    elif run.approved is False:
        run.settle("denied", f"This call was denied and did not run. {run.error or ''}".strip())
    return run.result is None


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
        if not (yield from turn.hook("before_tool", run.call)):
            raise ToolError("This call was refused and did not run.")
        if (yield from _must_wait(run, tool, values)):
            run.status = "awaiting_approval"
            return None
    except ToolError as error:
        run.error = clean(str(error))
        run.settle(refusal, run.error)
        return None
    return tool, values


def _must_wait(run: ToolRun, tool: Tool[..., Any], values: Json) -> Flow[bool]:
    if run.approved:
        return False
    return run.status == "awaiting_approval" or (yield from resolved(tool.needs_approval(values)))


def _tool_for(turn: Turn, reply: ModelCall, run: ToolRun, question: Question) -> Tool[..., Any]:
    """Providers do not all keep to `tool_choice`, so it is enforced here."""
    tools, name, allowed = turn.toolset.tools, run.call.name, allowed_in(turn, question)
    if name not in allowed:
        problem = "may not be used now" if name in tools else "does not exist"
        choices = f"Choose from: {', '.join(allowed)}." if allowed else "Answer without tools."
        raise ToolError(f"The tool {name!r} {problem}. {choices}")
    if isinstance(tools[name], Handoff):
        earlier = [other for other in reply.runs if other.part < run.part]
        standing = [other for other in earlier if other.status not in ("error", "denied")]
        if any(isinstance(tools.get(other.call.name), Handoff) for other in standing):
            raise ToolError("Only the first transfer in a reply is made.")
    return tools[name]
