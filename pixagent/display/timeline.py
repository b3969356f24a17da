"""A turn's model calls, tool calls and sub-agents, in the order they happened."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from pixagent.display.figures import call_text, dollars, joined, spent, tokens
from pixagent.store.records import ModelCall, ToolRun
from pixagent.store.traces import Trace


class Span(NamedTuple):
    """`status` is empty if all went well, and `text` is what came of it."""

    depth: int
    kind: Literal["agent", "model", "tool"]
    label: str
    status: str
    start: datetime
    duration_ms: float | None
    spent: str
    text: str


def spans(trace: Trace, depth: int = 0) -> Iterator[Span]:
    """A sub-agent comes under the call that gave it its task; a critic after the draft that it reviewed."""
    log, children = trace.log, list(trace.children)
    status = "" if log.status == "completed" else log.status
    total = joined(tokens(log.input_tokens, log.output_tokens), dollars(log.cost_usd))
    yield Span(depth, "agent", log.agent, status, log.timestamp, log.duration_ms, total, "")
    for call in trace.record.calls:
        while children and children[0].log.timestamp < call.started_at:
            yield from spans(children.pop(0), depth + 1)
        yield _of_call(call, depth + 1)
        for run in call.runs:
            yield _of_run(run, depth + 1)
            if child := next((child for child in children if _asked(run, child)), None):
                children.remove(child)
                yield from spans(child, depth + 2)
    for child in children:
        yield from spans(child, depth + 1)


def outcome(run: ToolRun) -> tuple[str, str]:
    """A tool call's status unless it is "ok", and what the model was told."""
    status = {"ok": "", "new": "not run"}.get(run.status, run.status.replace("_", " "))
    return status, run.result.text if run.result else ""


def _of_call(call: ModelCall, depth: int) -> Span:
    label = joined(
        call.model, call.actor and f"as {call.actor}", "" if call.purpose == "answer" else call.purpose
    )
    status, text = "error" if call.error else "", call.error or call.reply.text
    return Span(depth, "model", label, status, call.started_at, call.latency_ms, spent(call.usage), text)


def _of_run(run: ToolRun, depth: int) -> Span:
    status, text = outcome(run)
    start = run.started_at
    return Span(depth, "tool", call_text(run.call), status, start, run.duration_ms, "", run.error or text)


def _asked(run: ToolRun, child: Trace) -> bool:
    return run.call.arguments == {"input_task": child.record.user_message}
