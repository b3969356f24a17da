"""Rows as HTML: a plain table, a fork tree, search hits, and a replay's two sides."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from pixagent.display import figures
from pixagent.display.markup import (
    BLUE,
    BLUE_TINT,
    GREY,
    GREY_TINT,
    MONO,
    RED_TINT,
    badge,
    cell,
    heading,
    muted,
    table,
    tag,
    words,
)
from pixagent.messages import Json, ToolCall
from pixagent.store.cells import brief, is_numeric, number, one_line, text_of, texts_of
from pixagent.store.documents import Passage
from pixagent.store.memory import Hit
from pixagent.store.rows import SHOWN_ROWS, Rows, extent

_SHOWN_COLUMNS = 40
_SHOWN_NODES = 100
_CELL_CHARACTERS = 300
_ANSWER_CHARACTERS = 1_500
_HIT_CHARACTERS = 600
_ONE_LINE = 36  # a UUID


def plain(rows: Rows, total: int) -> Markup:
    shown, names = rows[:SHOWN_ROWS], rows.columns[:_SHOWN_COLUMNS]
    styles = {name: "text-align:right" if is_numeric(shown[name]) else "" for name in names}
    headers = [cell(one_line(brief(name, 80)), style=styles[name], name="th") for name in names]
    body = zip(
        *([_value(text, styles[name]) for text in texts_of(shown[name])] for name in names), strict=True
    )
    cut = len(rows.columns) > _SHOWN_COLUMNS and extent(len(rows.columns), _SHOWN_COLUMNS, "column")
    return table(headers, body) + muted(figures.joined(extent(total, SHOWN_ROWS), cut or None))


def tree(rows: Rows) -> Markup:
    """A line of turns keeps its margin, and what branches off it is indented."""
    shown = list(rows[-_SHOWN_NODES:])
    ids = {row["turn_id"] for row in shown}
    after: defaultdict[str | None, list[Json]] = defaultdict(list)
    for row in shown:
        after[row["previous_turn_id"] if row["previous_turn_id"] in ids else None].append(row)

    def line(previous: str | None, thread: str | None) -> Iterator[Markup]:
        while after[previous]:
            row, *others = sorted(after[previous], key=lambda row: not row["in_memory"])
            for other in others:
                branch = [_node(other, None), *line(other["turn_id"], other["conversation_id"])]
                yield tag("div", *branch, style="margin:4px 0 4px 24px")
            yield _node(row, thread)
            previous, thread = row["turn_id"], row["conversation_id"]

    legend = figures.joined(extent(len(rows), _SHOWN_NODES, "turn", "latest"), "blue is this thread's memory")
    return tag("div", *line(None, None), muted(legend), style="max-width:760px")


def hits(found: Sequence[Hit | Passage]) -> Markup:
    """A bar gives each score as a share of the best."""
    best = max((hit.score for hit in found), default=0)

    def one(hit: Hit | Passage) -> Markup:
        share = max(hit.score, 0) / best if best > 0 else 0
        bar = tag("div", style=f"width:{share:.0%};height:6px;border-radius:2px;background:{BLUE}")
        score = tag("div", bar, muted(number(hit.score, 3)), style="flex:0 0 48px;margin-top:7px")
        text = tag("div", words(hit.content, _HIT_CHARACTERS), muted(_origin(hit)), style="min-width:0")
        return tag("div", score, text, style="display:flex;gap:12px;margin-bottom:6px")

    count = muted(extent(len(found), SHOWN_ROWS, "hit"))
    return tag("div", *map(one, found[:SHOWN_ROWS]), count, style="max-width:760px")


def replay(rows: Rows) -> Markup:
    def column(side: str) -> Markup:
        models = dict.fromkeys(filter(None, rows[f"{side}_model"]))
        title = figures.joined(side, one_line(brief(", ".join(models), 80)))
        return cell(title, muted(_total(rows, side)), name="th", style="width:38%")

    counts = {
        "changed": sum(rows["changed"]),
        "failed": sum(map(bool, rows["new_error"])),
        "with unrecorded calls": sum(map(bool, rows["unrecorded_calls"])),
    }
    facts = [f"{count:,} {what}" for what, count in counts.items() if count or what == "changed"]
    body = [
        [
            cell(words(row["user_message"], _CELL_CHARACTERS), muted(row["turn_id"])),
            _side(row, "old"),
            _side(row, "new"),
        ]
        for row in rows[:SHOWN_ROWS]
    ]
    summary = heading("Replay", figures.joined(extent(len(rows), SHOWN_ROWS, "turn"), *facts))
    return summary + table(["message", column("old"), column("new")], body, "width:100%;max-width:1000px")


def _origin(hit: Hit | Passage) -> str:
    if isinstance(hit, Hit):
        place = f"{hit.role} in {hit.conversation_id}" + (f" ({hit.user_id})" if hit.user_id else "")
        return figures.joined(place, text_of(hit.timestamp), hit.turn_id)
    places = [f"{name} {hit[name]}" for name in ("page", "row") if hit[name]]
    return figures.joined(brief(hit.source, 200), *places, hit.mime_type)


def _value(text: str, style: str) -> Markup:
    """A short value keeps to one line, and a long one gets room before it wraps."""
    if len(text) <= _ONE_LINE and "\n" not in text:
        return cell(one_line(text), style=f"white-space:pre;{style}")
    return cell(words(text, _CELL_CHARACTERS, "min-width:180px;max-width:520px"), style=style)


def _node(row: Json, thread: str | None) -> Markup:
    """A turn of a tree. It names its conversation where that changes."""
    is_live, name = row["in_memory"], row["conversation_id"]
    texts = [one_line(brief(text, 90)) for text in (row["user_message"], row["agent_response"]) if text]
    label = badge(brief(name, 40), BLUE_TINT if is_live else GREY_TINT) if name != thread else Markup()
    style = f"border-left:3px solid {BLUE if is_live else GREY};padding:2px 8px"
    return tag("div", label, " → ".join(texts), muted(row["turn_id"]), style=style)


def _side(row: Json, side: str) -> Markup:
    def call(made: Json) -> Markup:
        mark = (
            badge("no recorded result", RED_TINT) if side == "new" and made in row["unrecorded_calls"] else ""
        )
        return tag("div", mark, one_line(brief(figures.call_text(ToolCall(**made)), 120)), style=MONO)

    def value(name: str) -> Any:
        return row[f"{side}_{name}"]

    tint = RED_TINT if value("error") else BLUE_TINT if side == "new" and row["changed"] else None
    text = words(value("error") or value("answer") or "", _ANSWER_CHARACTERS)
    spent = _spent(*map(value, ("input_tokens", "output_tokens", "cost_usd", "latency_ms")))
    return cell(
        *map(call, value("calls")[:10]), text, muted(spent), style=f"background:{tint}" if tint else ""
    )


def _total(rows: Rows, side: str) -> str:
    """Over the turns that got a reply. If one's cost is unknown, so is the sum."""
    billed = [row for row in rows if row[f"{side}_input_tokens"] is not None]
    columns = [
        [row[f"{side}_{name}"] for row in billed]
        for name in ("input_tokens", "output_tokens", "cost_usd", "latency_ms")
    ]
    return _spent(*(None if not values or None in values else sum(values) for values in columns))


def _spent(sent: Any, received: Any, cost: Any, ms: Any) -> str:
    return figures.joined(figures.tokens(sent, received), figures.dollars(cost), figures.duration(ms))
