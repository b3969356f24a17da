"""Values in words, the same in a notebook and in a terminal."""

from pixagent.messages import ToolCall, Usage
from pixagent.store.cells import number, text_of
from pixagent.store.traces import Trace
from pixagent.values import dumps


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float | None) -> str:
    return "" if amount is None else f"${amount:,.2f}" if amount >= 0.1 else f"${number(amount, digits=2)}"


def duration(ms: float | None) -> str:
    return "" if ms is None else f"{number(ms, 2, places=0)} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"


def tokens(sent: int | None, received: int | None) -> str:
    return "" if sent is None else f"{sent:,} in, {received or 0:,} out"


def spent(usage: Usage | None) -> str:
    return joined(tokens(usage.input_tokens, usage.output_tokens), dollars(usage.cost_usd)) if usage else ""


def joined(*facts: str | None) -> str:
    return " · ".join(filter(None, facts))


def call_text(call: ToolCall) -> str:
    if isinstance(call.arguments, str):
        return f"{call.name}({call.arguments})"
    return f"{call.name}({', '.join(f'{name}={dumps(value)}' for name, value in call.arguments.items())})"


def receipt(trace: Trace) -> str:
    """When a turn ran, and what it took."""
    log = trace.log
    if log.stop_reason == "appended":
        return joined(text_of(log.timestamp), "appended", log.turn_id)
    taken = tokens(log.input_tokens, log.output_tokens), dollars(log.cost_usd), duration(log.duration_ms)
    return joined(text_of(log.timestamp), log.model, *taken, log.turn_id)


def fate(trace: Trace) -> str:
    """Why a turn has no answer, if it has none."""
    log = trace.log
    return "" if log.status == "completed" else joined(f"{log.status}, not in memory", log.error)
