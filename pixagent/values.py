"""The rules that make any text and any value safe to store and to send (docs/values.md)."""

import base64
import dataclasses
import json
import math
from collections import UserString
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from enum import Enum
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from pydantic_core import to_jsonable_python

from pixagent.errors import InvalidInput

Special: TypeAlias = Callable[[object], str | None]
Convert: TypeAlias = Callable[[object], Any]

MAX_DEPTH = 64
MAX_ITEMS = 1_000_000
MAX_ID_LENGTH = 255
MAX_TEXT_LENGTH = 50_000_000

dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def clean(text: str) -> str:
    """Replace NUL and lone surrogates, which databases and providers refuse, with U+FFFD."""
    if not text.isascii():
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.replace("\0", "\ufffd")


def as_text(value: Any) -> str:
    """A JSON value as a model should read it: a string as itself, anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[cut: {limit:,} of {len(text):,} characters shown]"


def checked_text(name: str, text: object) -> str:
    """A caller's text, cleaned."""
    if not isinstance(text, str):
        raise InvalidInput(f"{name} must be a str, not {type(text).__name__}.")
    if len(text) > MAX_TEXT_LENGTH:
        raise InvalidInput(f"{name} has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}.")
    return clean(text)


def checked_id(name: str, value: object) -> str:
    """A caller's id. It is never cleaned, since that could make two users one."""
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be a str, not {type(value).__name__}. Pass str({name}).")
    if not 0 < len(value) <= MAX_ID_LENGTH or clean(value) != value:
        raise InvalidInput(f"{name} must have 1 to {MAX_ID_LENGTH} characters, and no NUL or lone surrogate.")
    return value


def jsonable(value: object, special: Special | None = None, parents: tuple[int, ...] = ()) -> Any:
    """Any value as strict JSON data. This never raises. `special` may give a text for some objects."""
    try:
        match value:
            case Enum():
                return jsonable(value.value, special, parents)
            case str():
                return clean(value)
            case None | bool():
                return value
            case int():
                return value if value.bit_length() < 4096 else hex(value)
            case float():
                return float(value) if math.isfinite(value) else None
        if special and (text := special(value)):
            return clean(text)
        if id(value) in parents:
            return "<circular reference>"
        if len(parents) >= MAX_DEPTH:
            return "<nested too deeply>"
        return _composite(value, partial(jsonable, special=special, parents=(*parents, id(value))))
    except Exception:
        return _printed(value)


def limited(items: Iterable[object]) -> list[object]:
    """The items of an iterable that may never end."""
    kept = list(islice(items, MAX_ITEMS + 1))
    return kept if len(kept) <= MAX_ITEMS else [*kept[:-1], "<more items>"]


def _composite(value: Any, convert: Convert) -> Any:
    match value:
        case Mapping():
            return _object(value, value.values(), convert)
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(bytes(value)).decode()
        case Set():
            return sorted(map(convert, value), key=dumps)
        case Sequence() if names := getattr(value, "_fields", None) or getattr(value, "keys", list)():
            return _object(names, value, convert)  # a named tuple, or a row from a database
        case list() | tuple():
            return list(map(convert, value))
        case Sequence() | ValuesView() | Iterator() if not isinstance(value, UserString):
            return list(map(convert, limited(value)))
    if hasattr(value, "reset_index"):
        return _from_pandas(value, convert)
    return convert(_simplified(value))


def _object(keys: Iterable[object], values: Iterable[object], convert: Convert) -> Any:
    """An object, or a list of pairs if that would lose a value, as with the keys 1 and "1"."""
    pairs = [[as_text(convert(key)), convert(item)] for key, item in zip(keys, values, strict=True)]
    return made if len(made := dict(pairs)) == len(pairs) else pairs


def _from_pandas(value: Any, convert: Convert) -> Any:
    if value.ndim == 1:
        return _object(value.index, value, convert)
    is_numbered = value.index.names == [None] and value.index.dtype.kind == "i"
    is_copied = all(name in list(value.columns) for name in value.index.names)
    table = value.reset_index(drop=is_numbered or is_copied, allow_duplicates=True)
    return [_object(table.columns, row, convert) for row in table.itertuples(index=False, name=None)]


def _simplified(value: Any) -> object:
    """An object one step closer to JSON. Models, tables and arrays are known by their methods."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m") and hasattr(value, "flat"):
        return value.astype(f"{value.dtype.kind}8[us]").tolist()  # NumPy lists nanoseconds as bare numbers
    for method in ("model_dump", "to_dicts", "to_pylist", "to_dict", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return to_jsonable_python(value, fallback=str)


def _printed(value: object) -> str:
    try:
        return clean(str(value))
    except Exception:
        return f"<{type(value).__name__}>"
