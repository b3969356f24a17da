"""Reads server-sent events that hold JSON, with less work for each than the SDKs' readers do."""

import json
import re
from typing import Any

from pydantic_core import from_json

DONE = {"type": "done"}
"""Stands for `[DONE]`, the one event that is no JSON."""
_ONE_EVENT = re.compile(rb"(?:event:.*\n)?data: (\{.*)\n\n")  # which is what most reads hold


class Events:
    def __init__(self) -> None:
        self.is_done = False
        self._unended: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, received: bytes) -> list[Any]:
        """The events that these bytes complete."""
        if not (self._unended or self._data) and (whole := _ONE_EVENT.fullmatch(received)):
            return [loads(whole[1])]
        events: list[Any] = []
        *lines, rest = received.split(b"\n")
        if lines:
            lines[0], self._unended = b"".join([*self._unended, lines[0]]), []
        if rest:
            self._unended.append(rest)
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
