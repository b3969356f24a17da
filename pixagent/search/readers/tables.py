"""CSV and its relatives. Each row is a section, in which every value stands after its column's name."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from pixagent.search.readers.sections import File, Section, Unreadable
from pixagent.search.readers.text import decoded

_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_YEAR = re.compile(r"(19|20)\d\d")

Row = tuple[int, list[str]]


def read_csv(file: File) -> Iterator[Section]:
    """Rows are numbered as a spreadsheet shows them. One that the header does not fit keeps its values
    without names, since a wrong name would mislead."""
    text = decoded(file)
    hint = _EXCEL_HINT.match(text)
    text = text[hint.end() :] if hint else text
    rows = _rows(text, hint[1] if hint else _separator(text))
    sample = list(islice(rows, _SAMPLE_ROWS))
    header_row, names = _header(sample)
    for number, cells in chain(sample, rows):
        if number < header_row or len(cells) > len(names):
            yield Section(" | ".join(filter(None, cells)), row=number)
        elif number > header_row:
            pairs = zip(names, cells, strict=False)
            lines = [f"{name}: {cell}" if name else cell for name, cell in pairs if cell]
            yield Section("\n".join(lines), row=number)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that are not empty, without the empty cells at their ends."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, row in enumerate(reader, 1):
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
    except csv.Error as error:
        raise Unreadable(
            f"Row {number + 1} has a stray quotation mark, or a value of over {csv.field_size_limit():,} "
            f'characters ({error}). Put a value that holds " in quotes, and write that mark twice.'
        ) from error


def _separator(text: str) -> str:
    """The one that splits the most rows, and then splits them most evenly. Commas also stand in prose and
    in numbers, so tabs and semicolons win a tie."""

    def fit(separator: str) -> tuple[float, float]:
        widths: list[int] = []
        with suppress(csv.Error):
            rows = csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True)
            widths.extend(len(row) for row in islice(rows, _SAMPLE_ROWS) if "".join(row).strip())
        counts = Counter(width for width in widths if width > 1)
        total = len(widths) or 1
        return counts.total() / total, max(counts.values(), default=0) / total

    start = text[:1_000_000]
    best = max(_SEPARATORS, key=lambda separator: sum(fit(separator)))
    return best if fit(best)[0] >= 0.5 or best == "\t" else ","


def _header(rows: list[Row]) -> Row:
    """The first row that is as wide as most are, unless it holds a number or nothing follows it."""
    widths = Counter(len(cells) for _, cells in rows)
    usual = max(widths, key=lambda width: (widths[width] * width, width), default=0)
    for number, cells in rows[:-1]:
        if len(cells) >= usual:
            is_data = any(_NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in cells)
            return (0, []) if is_data else (number, cells)
    return 0, []
