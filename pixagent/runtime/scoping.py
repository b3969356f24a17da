"""Runs a flow under a context manager, such as one that sets a context variable.

A plain `with` would stay in force across a yield, and so leak into the reader of a stream. Here it is
entered anew whenever the flow or one of its effects runs.
"""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, aclosing, closing
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from pixagent.events import Delta
from pixagent.messages import Reply
from pixagent.runtime.effects import Effect, Flow, Relay

T = TypeVar("T")
Scope: TypeAlias = Callable[[], AbstractContextManager[object]]


def scoped(scope: Scope, flow: Flow[T]) -> Flow[T]:
    value, error = None, None
    with closing(flow):
        while True:
            try:
                with scope():
                    item = flow.send(value) if error is None else flow.throw(error)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            if isinstance(item, Effect):
                item = _ScopedEffect(scope, item)
            elif isinstance(item, Relay):
                item = _ScopedRelay(scope, item)
            try:
                value, error = (yield item), None
            except GeneratorExit:
                raise
            except BaseException as raised:
                value, error = None, raised


@dataclass(slots=True)
class _ScopedEffect(Effect[T]):
    scope: Scope
    effect: Effect[T]

    def run(self) -> T:
        with self.scope():
            return self.effect.run()

    async def a_run(self) -> T:
        with self.scope():
            return await self.effect.a_run()


class _ScopedRelay(Relay):
    def __init__(self, scope: Scope, relay: Relay) -> None:
        self.scope = scope
        self.relay = relay

    def open(self) -> Generator[Delta | Reply, None, None]:
        with closing(self.relay.open()) as items:
            while True:
                with self.scope():
                    item = next(items, None)
                if item is None:
                    return
                yield item

    async def a_open(self) -> AsyncGenerator[Delta | Reply, None]:
        async with aclosing(self.relay.a_open()) as items:
            while True:
                with self.scope():
                    item = await anext(items, None)
                if item is None:
                    return
                yield item

    def sift(self, item: Delta | Reply) -> Delta | None:
        return self.relay.sift(item)
