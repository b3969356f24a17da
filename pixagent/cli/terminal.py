"""Draws with Rich. Users' and models' text stays text: never Rich markup, nor terminal escapes."""

import sys
from collections.abc import Iterable

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from pixagent.display import figures
from pixagent.display.timeline import outcome, spans
from pixagent.store.cells import brief, is_numeric, one_line, printable, text_of, texts_of
from pixagent.store.rows import Rows, extent
from pixagent.store.traces import Trace

SHOWN_ROWS = 200
_SHOWN_BLOCKS = 50
_CELL_CHARACTERS = 500
_LINE_CHARACTERS = 200
_NARROWEST = 19  # a column that cannot hold an id or a time is hard to read
_STYLES = {
    "you": "cyan",
    "user": "cyan",
    "agent": "green",
    "model": "blue",
    "tool": "magenta",
    "error": "red",
}

console = Console(highlight=False, markup=False, emoji=False)


def show_rows(rows: Rows) -> None:
    """As a table if the terminal is wide enough for one, else as a block for each row."""
    shown = rows[:SHOWN_ROWS]
    if table := _table(shown, shown.columns) or _table(shown, [n.replace("_", "_\n") for n in shown.columns]):
        console.print(table)
    else:
        shown = shown[:_SHOWN_BLOCKS]
        for row in shown:
            console.print(_record(row), "")
    hint = ". Pipe the output to get them all" if len(rows) > len(shown) else ""
    console.print(f"({extent(len(rows), len(shown))}{hint})", style="dim")


def say(speaker: str, text: str, style: str = "") -> None:
    """One labelled message. On a terminal its later lines hang under the first."""
    label = Text(f"{speaker:<7}", _STYLES.get(speaker, ""))
    if not sys.stdout.isatty():
        print(label.plain + printable(text).replace("\n", "\n" + " " * len(label)))
        return
    grid = Table.grid()
    grid.add_column(no_wrap=True, min_width=len(label))
    grid.add_column(overflow="fold")
    grid.add_row(label, Text(printable(text), style))
    console.print(grid)


def show_conversation(traces: Iterable[Trace]) -> None:
    for trace in traces:
        record = trace.record
        if record.user_message is not None:
            say("user", "\n".join([record.user_message, *(f"[{item.label}]" for item in record.media)]))
        for run in (run for call in record.calls for run in call.runs):
            result = brief(figures.joined(*outcome(run)), _LINE_CHARACTERS)
            say("tool", f"{brief(figures.call_text(run.call), _LINE_CHARACTERS)} → {result}")
        if fate := figures.fate(trace):
            say("", fate, "red")
        elif record.answer is not None:
            say("agent", record.answer)
        say("", figures.receipt(trace), "dim")
        console.print()


def show_timeline(trace: Trace) -> None:
    for span in spans(trace):
        line = Text("  " * span.depth).append(f"{span.kind} ", _STYLES[span.kind])
        line.append(one_line(brief(span.label, _LINE_CHARACTERS)))
        line.append(f"  {span.status}" if span.status else "", "red")
        line.append(f"  {figures.joined(figures.duration(span.duration_ms), span.spent)}", "dim")
        console.print(line, soft_wrap=True)


def _table(rows: Rows, headers: list[str]) -> Table | None:
    """None if it would be too wide. Only the columns of long values wrap."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    columns, needed = [], 2 * (len(headers) - 1)
    for name, header in zip(rows.columns, map(_cell, headers), strict=True):
        cells = list(map(_cell, texts_of(rows[name])))
        width = max((cell.cell_len for cell in cells), default=0)
        least = max([min(width, _NARROWEST), *map(cell_len, header.plain.splitlines())])
        if (needed := needed + least) > console.width:
            return None
        justify: JustifyMethod = "right" if is_numeric(rows[name]) else "left"
        table.add_column(header, justify=justify, overflow="fold", no_wrap=width <= least)
        columns.append(cells)
    for row in zip(*columns, strict=True):
        table.add_row(*row)
    return table


def _record(row: dict[str, object]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in row.items():
        grid.add_row(_cell(name), _cell(value))
    return grid


def _cell(value: object) -> Text:
    return Text(printable(brief(text_of(value), _CELL_CHARACTERS)))
