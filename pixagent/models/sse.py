"""Reads server-sent events that hold JSON, with less work for each than the SDKs' readers do."""

import json
from typing import Any

from pydantic_core import from_json

DONE = {"type": "done"}
"""Stands for `[DONE]`, the one event that is no JSON."""


class Events:
    def __init__(self) -> None:
        self.is_done = False
        self._unended = b""
        self._data: list[bytes] = []

    def feed(self, received: bytes) -> list[Any]:
        """The events that these bytes complete."""
        events: list[Any] = []
        lines = (self._unended + received).split(b"\n")
        self._unended = lines.pop()
        for line in lines:
            if line[:5] == b"data:":
                self._data.append(line[5:])
            elif self._data and line in (b"", b"\r"):
                data, self._data = b"\n".join(self._data).strip(), []
                if data == b"[DONE]":
                    self.is_done = True
                    return [*events, DONE]
                if data:
                    events.append(loads(data))
        return events


def loads(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:  # the quick parser refuses half a surrogate pair, which a reply may hold
        return json.loads(data.decode(errors="replace"))
