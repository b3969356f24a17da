"""Keeps keys, auth headers and passwords out of rows and errors."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from pixagent.values import clean, jsonable

REDACTED = "[redacted]"
# Anything shorter is a placeholder such as "none", and hiding it would garble ordinary words.
_SHORTEST_SECRET = 6
_SECRET_NAME = re.compile(
    r"(headers|extra_query|api.?key|access.?key|authorization|credentials?|cookie|password|secret"
    r"|(^|access|auth|authorization|bearer|session|api).?token)$",
    re.IGNORECASE,
)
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
    secrets, seen = list(secrets), set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(scrub(arg, secrets) if isinstance(arg, str) else arg for arg in error.args)
        error = error.__cause__ or error.__context__


def public_url(url: str) -> str:
    """A URL without its user, password and query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def _hidden(value: Any, found: list[str]) -> Any:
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
