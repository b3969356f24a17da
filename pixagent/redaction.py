"""Keeps keys, auth headers and passwords out of rows and errors."""

import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from pixagent.values import clean, jsonable

REDACTED = "[redacted]"
# Anything shorter is a placeholder such as "none", and hiding it would garble ordinary words.
_SHORTEST_SECRET = 6
_SECRET_NAME = re.compile(
    r"(headers|extra_query|authorization|authentication|credentials?|cookie|password|passphrase|secret"
    r"|(api|access|account|private|secret|subscription).?key|connection.?string"
    r"|(?<!bos_)(?<!eos_)(?<!pad_)(?<!stop_)token)$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_URL_PARAMETER = re.compile(r"[?&]([\w.-]+)=([^&#\s]+)")
# An OSError prints these in place of its arguments.
_ERROR_FIELDS = ("args", "strerror", "filename", "filename2")
# Beneath these keys a name such as "password" describes a field, and holds no secret.
_SCHEMA_KEYS = ("properties", "$defs")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def redacted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Model settings as they may be stored: JSON, with every header and key hidden."""
    return _hidden(jsonable(settings), []) if settings else {}


def without_redacted(settings: Any) -> Any:
    """Stored settings as they may be sent again."""
    if isinstance(settings, dict):
        return {key: without_redacted(value) for key, value in settings.items() if value != REDACTED}
    return [without_redacted(item) for item in settings] if isinstance(settings, list) else settings


def secrets_in(settings: Mapping[str, Any]) -> list[str]:
    """The strings that `redacted` hides."""
    found: list[str] = []
    _hidden(jsonable(settings), found)
    return found


def scrub(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, REDACTED)
    return clean(text)


def scrub_error(error: BaseException | None, secrets: Iterable[str]) -> None:
    """Scrub an exception and its causes in place, since a server may quote the key it was sent."""
    secrets, seen, waiting = list(secrets), set(), [error]
    while waiting:
        if (error := waiting.pop()) is None or id(error) in seen:
            continue
        seen.add(id(error))
        for name in (*_ERROR_FIELDS, *vars(error)):
            value = getattr(error, name, None)
            if (scrubbed := _scrubbed(value, secrets)) is not value:
                object.__setattr__(error, name, scrubbed)  # it may be a frozen dataclass
        waiting += [error.__cause__, error.__context__]
        waiting += error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def public_url(url: str) -> str:
    """A URL without its user, password and query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def _scrubbed(value: Any, secrets: list[str], depth: int = 4) -> Any:
    """Text and plain containers of it, scrubbed. What needs no change is given back itself."""
    if isinstance(value, str):
        return value if (text := scrub(value, secrets)) == value else text
    if type(value) not in (tuple, list, dict) or not depth:
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [_scrubbed(item, secrets, depth - 1) for item in old]
    if all(map(operator.is_, old, new)):
        return value
    return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)


def _hidden(value: Any, found: list[str]) -> Any:
    if isinstance(value, str) and (in_url := _secrets_in_url(value)):
        found.extend(in_url)
        return REDACTED
    if isinstance(value, list):
        return [_hidden(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    shown = {}
    for key, item in value.items():
        if is_secret_name(key):
            found.extend(_strings(item))
            shown[key] = REDACTED
        else:
            shown[key] = item if key in _SCHEMA_KEYS else _hidden(item, found)
    return shown


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, value.rpartition(" ")[2])  # "Bearer KEY" may be quoted as just KEY
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _secrets_in_url(text: str) -> list[str]:
    if "://" not in text:
        return []
    parameters = _URL_PARAMETER.findall(text)
    keys = [value for name, value in parameters if name in ("key", "sig") or is_secret_name(name)]
    return [*_URL_PASSWORD.findall(text), *keys]
