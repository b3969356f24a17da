"""What a flow can ask of its driver. Each effect has a blocking form and an async one.

Perform an effect with `yield from`; without it, nothing happens. Never yield from a `finally` block or
while handling `GeneratorExit`, and hold no transaction or context variable across a yield.
"""

import asyncio
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeAlias, TypeVar

from pixagent.events import Delta, Event
from pixagent.messages import Reply, Request
from pixagent.models import Model
from pixagent.store.database import Database, Operation
from pixagent.threads import spawn, wait_for
from pixagent.values import clean

T = TypeVar("T")
Flow: TypeAlias = Generator["Effect[Any] | Relay | Event", Any, T]


class Abandoned(BaseException):
    """Thrown into a flow whose stream was closed before its end."""


class TimedOut(Exception):
    """An effect ran past its timeout. Unlike `TimeoutError`, no tool raises it."""


class Effect(ABC, Generic[T]):
    __slots__ = ()

    @abstractmethod
    def run(self) -> T: ...

    @abstractmethod
    async def a_run(self) -> T: ...

    def __iter__(self) -> Generator[Self, T, T]:
        return (yield self)


@dataclass(slots=True)
class Store(Effect[T]):
    """Run an operation on the database: a read if `synced` is None, else a write.

    Cancellation waits for it to end, so that writes cannot land out of order.
    """

    database: Database
    operation: Operation[T]
    synced: bool | None = None

    def run(self) -> T:
        if self.synced is None:
            return self.database.read(self.operation)
        return self.database.write(self.operation, self.synced)

    async def a_run(self) -> T:
        future = asyncio.wrap_future(self.database.submit(self.operation, self.synced))
        await outlasting_cancellation([future])
        return future.result()


@dataclass(slots=True)
class Sleep(Effect[None]):
    seconds: float

    def run(self) -> None:
        time.sleep(self.seconds)

    async def a_run(self) -> None:
        await asyncio.sleep(self.seconds)


@dataclass(slots=True)
class Complete(Effect[Reply]):
    model: Model
    request: Request

    def run(self) -> Reply:
        return self.model.complete(self.request)

    async def a_run(self) -> Reply:
        return await self.model.a_complete(self.request)


@dataclass(slots=True)
class Relay:
    """Stream a reply. The driver passes its deltas straight to the caller, and closes the stream."""

    model: Model
    request: Request
    reply: Reply | None = None
    first_delta_at: float | None = None

    def open(self) -> Generator[Delta | Reply, None, None]:
        return self.model.stream(self.request)

    def a_open(self) -> AsyncGenerator[Delta | Reply, None]:
        return self.model.a_stream(self.request)

    def sift(self, item: Delta | Reply) -> Delta | None:
        """Keep the reply, and give what the caller should see."""
        if isinstance(item, Reply):
            self.reply = item
            return None
        if not item.delta:
            return None
        if self.first_delta_at is None:
            self.first_delta_at = time.perf_counter()
        text = clean(item.delta)
        return item if text == item.delta else type(item)(text)


@dataclass(slots=True)
class Block(Effect[T]):
    """Call a user's blocking function: in the caller's thread if that may block and need not time out."""

    function: Callable[[], T]
    timeout: float | None = None

    def run(self) -> T:
        return self.function() if self.timeout is None else _result(spawn(self.function), self.timeout)

    async def a_run(self) -> T:
        return await _within(asyncio.wrap_future(spawn(self.function)), self.timeout)


@dataclass(slots=True)
class Await(Effect[T]):
    """Await a user's coroutine: on the caller's event loop if the call is async."""

    awaitable: Awaitable[T]
    timeout: float | None = None

    def run(self) -> T:
        return wait_for(self.a_run())

    async def a_run(self) -> T:
        return await _within(self.awaitable, self.timeout)


def resolved(value: T | Awaitable[T]) -> Flow[T]:
    """What a callback gave, be it sync or async."""
    return (yield from Await(value)) if inspect.isawaitable(value) else value


async def outlasting_cancellation(futures: list[asyncio.Future[Any]]) -> None:
    """Wait until all are done, and only then raise a cancellation that came in the meantime."""
    cancellation = None
    while not all(future.done() for future in futures):
        try:
            await asyncio.wait(futures)
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        for future in futures:
            _ = future.cancelled() or future.exception()  # so that asyncio does not report it as unseen
        raise cancellation


def _result(future: Future[T], timeout: float) -> T:
    if not wait([future], timeout).done:
        raise TimedOut
    return future.result()


async def _within(awaitable: Awaitable[T], timeout: float | None) -> T:
    try:
        async with asyncio.timeout(timeout) as deadline:
            return await awaitable
    except TimeoutError:
        if deadline.expired():
            raise TimedOut from None
        raise
