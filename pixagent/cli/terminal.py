"""Prints users' and models' text as text: never as Rich markup, nor as terminal escapes."""

import re

from rich import box
from rich.table import Table
from rich.text import Text

from pixagent.store.rows import Rows
from pixagent.values import dumps

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def cell(value: object) -> Text:
    if isinstance(value, float):
        value = f"{value:.4g}"
    return Text(
        printable("" if value is None else dumps(value) if isinstance(value, dict | list) else str(value))
    )


def table(rows: Rows) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in rows.columns:
        drawn.add_column(cell(name), overflow="fold")
    for row in rows:
        drawn.add_row(*map(cell, row.values()))
    return drawn
