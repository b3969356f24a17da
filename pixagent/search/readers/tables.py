"""CSV and its relatives. Each row is a section, in which every value stands after its column's name."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice

from pixagent.search.readers.sections import File, Section, Unreadable
from pixagent.search.readers.text import decoded

_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 200
_TITLE_ROWS = 12
_SAMPLE_CHARACTERS = 1_000_000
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
    is_quoted, number = separator != "\t" or _has_sound_quotes(text), 0
    try:
        for number, row in enumerate(_reader(text, separator, strict=True, is_quoted=is_quoted), 1):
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


def _reader(text: str, separator: str, *, strict: bool, is_quoted: bool = True) -> Iterator[list[str]]:
    quote = '"' if is_quoted else None
    return csv.reader(
        io.StringIO(text), delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict
    )


def _has_sound_quotes(text: str) -> bool:
    """Spreadsheets quote the values between tabs. Most other programs write a quotation mark as it is."""
    with suppress(csv.Error):
        deque(_reader(text, "\t", strict=True), maxlen=0)
        return True
    return False


def _separator(text: str) -> str:
    """The one that splits the most rows, and then splits them most evenly. Commas also stand in prose and
    in numbers, so tabs and semicolons win a tie. One that splits few rows is part of a single column."""
    widths = {separator: _widths(text[:_SAMPLE_CHARACTERS], separator) for separator in _SEPARATORS}

    def fit(separator: str) -> float:
        counts = Counter(width for width in widths[separator] if width > 1)
        return (counts.total() + max(counts.values(), default=0)) / (len(widths[separator]) or 1)

    best = max(_SEPARATORS, key=fit)
    below_titles = list(dropwhile(lambda width: width == 1, widths[best]))
    return best if below_titles.count(1) <= len(below_titles) / 2 else "\t"


def _widths(text: str, separator: str) -> list[int]:
    widths: list[int] = []
    with suppress(csv.Error):
        rows = islice(_reader(text, separator, strict=False), _SAMPLE_ROWS)
        widths.extend(len(row) for row in rows if "".join(row).strip())
    return widths


def _header(rows: list[Row]) -> Row:
    """The first row that is as wide as most are, unless it holds a number or nothing follows it. In a
    single column, a name cannot be told from a title or a value."""
    widths = Counter(len(cells) for _, cells in rows)
    usual = max(widths, key=lambda width: (widths[width] * width, width), default=0)
    wide = [row for row in rows[:-1] if len(row[1]) >= usual > 1]
    if not wide or _holds_number(wide[0][1]):
        return 0, []
    return _lower_header(rows[rows.index(wide[0]) :][:_TITLE_ROWS]) or wide[0]


def _lower_header(rows: list[Row]) -> Row | None:
    """A row of names that stands under labels for groups of columns, or under titles and an empty row."""
    for (above_at, above), (at, cells), (below_at, below) in zip(rows, rows[1:], rows[2:], strict=False):
        if _holds_number(cells):
            break
        labels = len(set(above) - {""})
        is_grouped = above is rows[0][1] and labels < len(above) - (not above[0])
        is_apart = at - above_at > 1 == below_at - at
        is_unlike_data = _holds_number(below) or (is_grouped and labels <= len(cells) / 2)
        if (is_grouped or is_apart) and is_unlike_data and len(set(cells) - {""}) >= len(rows[0][1]):
            return at, cells
    return None


def _holds_number(cells: list[str]) -> bool:
    return any(_NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in cells)
