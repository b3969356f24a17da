"""A stored value as a person reads it."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from math import floor, log10
from numbers import Number

from pixagent.values import dumps, jsonable

# What a terminal would obey rather than show, and what reorders the text around it.
CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
_BREAKS = str.maketrans({"\n": "\\n", "\r": "\\r", "\t": "\\t", "\u2028": "\\u2028", "\u2029": "\\u2029"})


def text_of(value: object) -> str:
    match value:
        case None:
            return ""
        case float() | Decimal():
            return number(float(value))
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
        case dict() | list():
            return dumps(jsonable(value))
        case bytes() | memoryview():
            return f"<{len(value):,} bytes>"
    return str(value)


def texts_of(column: Sequence[object]) -> list[str]:
    """A column's values. Its fractions get the same number of places, so that their points line up."""
    texts = [text_of(value) for value in column]
    fractions = {
        index: value
        for index, value in enumerate(column)
        if isinstance(value, float | Decimal) and "e" not in texts[index]
    }
    places = max((len(texts[index].partition(".")[2]) for index in fractions), default=0)
    return [
        f"{fractions[index]:.{places}f}" if index in fractions else text for index, text in enumerate(texts)
    ]


def is_numeric(column: Sequence[object]) -> bool:
    return any(isinstance(value, Number) and not isinstance(value, bool) for value in column)


def number(value: float, digits: int = 4, places: int = 2) -> str:
    """Rounded to that many significant digits or decimal places, whichever keeps more."""
    if not 1e-12 < abs(value) < 1e15:
        return f"{value:g}"
    text = f"{value:.{max(digits - 1 - floor(log10(abs(value))), places)}f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def printable(text: str) -> str:
    """Control characters spelt out, as `\\x1b`. Line breaks and tabs stay."""
    if text.isprintable():
        return text
    return CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).translate(_BREAKS)


def brief(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"
