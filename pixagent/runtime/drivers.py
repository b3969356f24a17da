"""The two drivers that carry out a flow's effects, and the effect that runs several flows.

Whatever interrupts a driver is thrown into the flow, which records the outcome and raises it again.
"""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from concurrent.futures import wait
from contextlib import aclosing, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pixagent.events import Event
from pixagent.runtime.effects import Abandoned, Effect, Flow, Relay, outlasting_cancellation
from pixagent.threads import spawn

T = TypeVar("T")


@dataclass(slots=True)
class _Steps(Iterator[Any]):
    """What a flow yields. Its driver sets `value` or `error` to tell it how each item went."""

    flow: Flow[Any]
    returned: list[Any]
    value: Any = None
    error: BaseException | None = None

    def __next__(self) -> Any:
        value, error, self.value, self.error = self.value, self.error, None, None
        try:
            if error is None:
                return self.flow.send(value)
            return self.flow.throw(Abandoned() if isinstance(error, GeneratorExit) else error)
        except StopIteration as stop:
            self.returned.append(stop.value)
            raise
        except Abandoned:
            raise StopIteration from None


def stream(flow: Flow[Any], returned: list[Any]) -> Generator[Event, None, None]:
    """Drive a flow in this thread. What it returns is added to `returned`."""
    with closing(flow):
        for item in (steps := _Steps(flow, returned)):
            try:
                if isinstance(item, Effect):
                    steps.value = item.run()
                elif isinstance(item, Relay):
                    with closing(item.open()) as items:
                        yield from filter(None, map(item.sift, items))
                else:
                    yield item
            except BaseException as error:
                steps.error = error


async def a_stream(flow: Flow[Any], returned: list[Any]) -> AsyncGenerator[Event, None]:
    """Drive a flow on this event loop. What it returns is added to `returned`."""
    with closing(flow):
        for item in (steps := _Steps(flow, returned)):
            try:
                if isinstance(item, Effect):
                    steps.value = await item.a_run()
                elif isinstance(item, Relay):
                    async with aclosing(item.a_open()) as items:
                        async for piece in items:
                            if delta := item.sift(piece):
                                yield delta
                else:
                    yield item
            except BaseException as error:
                steps.error = error


def run(flow: Flow[T]) -> T:
    returned: list[T] = []
    for _ in stream(flow, returned):
        pass
    return returned[0]


async def a_run(flow: Flow[T]) -> T:
    returned: list[T] = []
    async for _ in a_stream(flow, returned):
        pass
    return returned[0]


@dataclass(slots=True)
class Together(Effect[None]):
    """Run flows that emit no events. They overlap in an async run, and in a sync one with `threads`.

    Flows that overlap all run to their end; the error of the first that failed is then raised.
    """

    flows: Sequence[Flow[None]]
    threads: bool

    def run(self) -> None:
        if not self.threads:
            for flow in self.flows:
                run(flow)
            return
        futures = [spawn(partial(run, flow)) for flow in self.flows]
        wait(futures)
        for future in futures:
            future.result()

    async def a_run(self) -> None:
        tasks: list[asyncio.Future[None]] = [asyncio.create_task(a_run(flow)) for flow in self.flows]
        try:
            await asyncio.wait(tasks)
        except asyncio.CancelledError:
            for task in tasks:
                task.cancel()
            await outlasting_cancellation(tasks)
            raise
        for error in [task.exception() for task in tasks]:
            if error:
                raise error
