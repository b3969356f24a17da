"""Writes rows to standard output: for eyes on a terminal, and for programs in a pipe."""

import csv
import sys
from collections.abc import Callable
from decimal import Decimal

from pixagent.cli.options import Form
from pixagent.store.cells import CONTROLS, is_numeric, one_line, printable
from pixagent.store.rows import Rows
from pixagent.values import as_text, dumps, jsonable

_FORMULA_SIGNS = ("=", "+", "-", "@")


def emit(rows: Rows, form: Form = "table") -> None:
    if form == "table" and sys.stdout.isatty():
        from pixagent.cli.terminal import show_rows

        show_rows(rows)
    else:
        _WRITERS[form](rows)
    sys.stdout.flush()


def note(text: str) -> None:
    """Words for a person, kept out of what is piped."""
    print(printable(text), file=sys.stderr)


def printable_json(text: str) -> str:
    """The same JSON with every control character escaped, and not only those that JSON requires."""
    return text if text.isprintable() else CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _tabs(rows: Rows) -> None:
    print(*map(one_line, rows.columns), sep="\t")
    sys.stdout.writelines(
        "\t".join([one_line(_exact(value)) for value in row.values()]) + "\n" for row in rows
    )


def _json(rows: Rows) -> None:
    """An array with one object a line."""
    sys.stdout.write("[")
    for index, row in enumerate(rows):
        line = dumps({name: _plain(value) for name, value in row.items()})
        sys.stdout.write((",\n" if index else "\n") + printable_json(line))
    sys.stdout.write("\n]\n")


def _csv(rows: Rows) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_inert, rows.columns))
    writer.writerows(map(_inert, row.values()) for row in rows)


def _inert(value: object) -> str:
    """A text that a spreadsheet would run as a formula gets an apostrophe."""
    text = printable(_exact(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) and not is_numeric([value]) else text


def _exact(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else as_text(_plain(value))


def _plain(value: object) -> object:
    """PostgreSQL gives sums and averages as `Decimal`, where SQLite gives numbers."""
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    return jsonable(value)


_WRITERS: dict[str, Callable[[Rows], None]] = {"table": _tabs, "json": _json, "csv": _csv}
