"""The iterators that streaming calls return."""

import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from pixagent.events import Event
from pixagent.runtime import drivers
from pixagent.runtime.effects import Flow

UNREAD_SECONDS = 30


class Reader:
    """Tells whether anyone still reads a stream. One that was dropped without being closed must not
    keep its conversation for ever."""

    __slots__ = ("away_since",)

    def __init__(self) -> None:
        self.away_since: float | None = None

    def is_present(self) -> bool:
        return self.away_since is None or time.monotonic() - self.away_since < UNREAD_SECONDS


class EventStream(Iterator[Event]):
    """A turn's events. Closing it before `done`, or leaving its `with` block, rolls the turn back."""

    def __init__(self, flow: Flow[Any], reader: Reader) -> None:
        self._reader = reader
        self._events = drivers.stream(flow, [])

    def __next__(self) -> Event:
        self._reader.away_since = None
        event = next(self._events)
        self._reader.away_since = time.monotonic()
        return event

    def close(self) -> None:
        self._events.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncEventStream(AsyncIterator[Event]):
    """A turn's events. Closing it before `done`, or leaving its `async with` block, rolls the turn back."""

    def __init__(self, flow: Flow[Any], reader: Reader) -> None:
        self._reader = reader
        self._events = drivers.a_stream(flow, [])

    async def __anext__(self) -> Event:
        self._reader.away_since = None
        event = await anext(self._events)
        self._reader.away_since = time.monotonic()
        return event

    async def aclose(self) -> None:
        await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
