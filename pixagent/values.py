"""The rules that make any text and any value safe to store and to send (docs/values.md)."""

import base64
import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from enum import Enum
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from pydantic_core import to_jsonable_python

from pixagent.errors import InvalidInput

Special: TypeAlias = Callable[[object], str | None]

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
        return f"<{type(value).__name__}>"


def _composite(value: Any, convert: Callable[[object], Any]) -> Any:
    match value:
        case Mapping():
            return {as_text(convert(key)): convert(item) for key, item in value.items()}
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(value).decode()
        case Set():
            return sorted(map(convert, value), key=dumps)
        case list() | tuple():
            return list(map(convert, value))
        case Sequence() | ValuesView() | Iterator():
            items = iter(value)
            return [*map(convert, islice(items, MAX_ITEMS)), *("<more items>" for _ in islice(items, 1))]
    return convert(_simplified(value))


def _simplified(value: Any) -> object:
    """An object one step closer to JSON. Data frames and arrays are known by their methods."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "to_dicts"):
        return value.to_dicts()
    if hasattr(value, "reset_index") and hasattr(value, "columns"):
        unlabelled = value.index.names == [None] and value.index.dtype.kind == "i"
        return value.reset_index(drop=unlabelled).to_dict("records")
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    return to_jsonable_python(value, fallback=str)
