"""Turns as HTML: a conversation as an exchange of messages, and one turn as a timeline."""

from collections.abc import Sequence

from markupsafe import Markup

from pixagent.display import figures
from pixagent.display.markup import (
    AMBER,
    BLUE,
    BLUE_TINT,
    GREY,
    GREY_TINT,
    MONO,
    RED_TINT,
    Gallery,
    badge,
    cell,
    first,
    folded,
    muted,
    table,
    tag,
    words,
)
from pixagent.display.timeline import Span, outcome, spans
from pixagent.events import RunResult
from pixagent.messages import ToolCall
from pixagent.store.cells import brief, one_line
from pixagent.store.records import ToolRun
from pixagent.store.rows import extent
from pixagent.store.traces import Trace

SHOWN_TURNS = 20
_MESSAGE_CHARACTERS = 4_000
_SHOWN_CALLS = 20
_SHOWN_SPANS = 200
_RESULT_CHARACTERS = 1_000
_BUBBLE = "display:inline-block;max-width:85%;text-align:left;padding:6px 10px;border-radius:8px"
_COLOURS = {"agent": GREY, "model": BLUE, "tool": AMBER}


def conversation(traces: Sequence[Trace]) -> Markup:
    gallery = Gallery()  # the latest turns have first claim on it
    drawn = [_exchange(trace, gallery, with_tools=True) for trace in reversed(traces)]
    return tag("div", *reversed(drawn), style="max-width:760px")


def turn(trace: Trace) -> Markup:
    found = list(spans(trace))
    shown = found[:_SHOWN_SPANS]
    starts = [(span.start - shown[0].start).total_seconds() * 1000 for span in shown]
    ends = [start + (span.duration_ms or 0) for start, span in zip(starts, shown, strict=True)]
    length, rows = max(ends) or 1, []
    for index, span in enumerate(shown):  # a bar covers those under it, waits included
        after = next((n for n in range(index + 1, len(shown)) if shown[n].depth <= span.depth), len(shown))
        rows.append(_row(span, starts[index] / length, (max(ends[index:after]) - starts[index]) / length))
    headers = ["step", "", cell("time", style="text-align:right", name="th"), "tokens and cost"]
    return tag(
        "div",
        _exchange(trace, Gallery(), with_tools=False),
        table(headers, rows, "width:100%"),
        muted(extent(len(found), _SHOWN_SPANS, "step") if len(found) > _SHOWN_SPANS else ""),
        style="max-width:900px",
    )


def _bubble(text: str, tint: str, *more: Markup, side: str = "left") -> Markup:
    said = tag("div", words(text, _MESSAGE_CHARACTERS), *more, style=f"{_BUBBLE};background:{tint}")
    return tag("div", said, style=f"text-align:{side};margin:4px 0")


def result(run: RunResult) -> Markup:
    def line(call: ToolCall) -> Markup:
        return _tool_line(one_line(brief(figures.call_text(call), 120)))

    facts = figures.joined(
        " → ".join(run.visited_agents),
        figures.counted(len(run.steps), "step"),
        figures.spent(run.usage),
        run.turn_id,
    )
    used = first(run.tools_used, _SHOWN_CALLS, "tool call", line)
    return tag("div", *used, _bubble(run.text, GREY_TINT), muted(facts), style="max-width:760px")


def _tool_line(*content: str) -> Markup:
    return tag("div", *content, style=f"{MONO};border-left:3px solid {AMBER};padding:2px 8px;margin:4px 0")


def _exchange(trace: Trace, gallery: Gallery, with_tools: bool) -> Markup:
    record, parts = trace.record, []
    if record.user_message is not None:
        parts.append(_bubble(record.user_message, BLUE_TINT, gallery.show(record.media), side="right"))
    runs = [run for call in record.calls for run in call.runs] if with_tools else []
    parts += first(runs, _SHOWN_CALLS, "tool call", lambda run: _tool(run, gallery))
    if fate := figures.fate(trace):
        parts.append(_bubble(fate, RED_TINT))
    elif record.answer is not None:
        parts.append(_bubble(record.answer, GREY_TINT))
    return tag("div", *parts, muted(figures.receipt(trace)), style="margin-bottom:10px")


def _tool(run: ToolRun, gallery: Gallery) -> Markup:
    status, told = outcome(run)
    call = figures.call_text(run.call)
    summary = badge(status, RED_TINT) + one_line(brief(call, 70) + (told and f" → {brief(told, 40)}"))
    details = folded(summary, words(call, _RESULT_CHARACTERS), words(told, _RESULT_CHARACTERS, "opacity:.8"))
    return _tool_line(details, gallery.show(run.result.media if run.result else ()))


def _row(span: Span, offset: float, share: float) -> list[Markup]:
    label = badge(span.status, RED_TINT) + one_line(brief(span.label, 80))
    label = tag("b", label) if span.kind == "agent" else label
    if span.kind == "model" and span.text:
        label += tag("span", f" → {one_line(brief(span.text, 40))}", style="opacity:.7")
    step = folded(label, words(span.text, _RESULT_CHARACTERS, "opacity:.8")) if span.text else label
    bar = (
        f"margin:4px 0 0 {min(max(offset, 0), 0.99):.1%};width:{max(share, 0.01):.1%};height:10px;"
        f"border-radius:2px;background:{_COLOURS[span.kind]}"
    )
    return [
        cell(step, style=f"padding-left:{6 + 16 * span.depth}px;{MONO if span.kind == 'tool' else ''}"),
        cell(tag("div", style=bar), style="width:26%"),
        cell(figures.duration(span.duration_ms), style="white-space:nowrap;text-align:right"),
        cell(span.spent, style="white-space:nowrap"),
    ]
