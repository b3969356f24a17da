"""Waits for a conversation, first come first served."""

import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from pixagent.errors import ConversationBusy, StoreError
from pixagent.runtime.definition import Definition
from pixagent.runtime.effects import Block, Flow, Sleep, Store
from pixagent.store import leases
from pixagent.store.holders import Lease
from pixagent.store.leases import Address, StaleConfig, Waiting
from pixagent.store.transaction import Row, Transaction

T = TypeVar("T")

_LONGEST_PAUSE = 0.25
# The leases of the turns that are waiting for the tool or hook now running.
_inside: ContextVar[tuple[list[Lease], ...]] = ContextVar("pixagent_inside", default=())


def at_head_of_queue(
    definition: Definition,
    lease: Lease,
    operation: Callable[[Transaction], T | Waiting],
    synced: bool = False,
) -> Flow[T]:
    """Try an operation that joins a queue, until it no longer has to wait."""
    timeout = definition.settings.wait_timeout
    deadline = time.monotonic() + timeout
    while isinstance(outcome := (yield from registered(definition, operation, synced)), Waiting):
        if any(held.token == outcome.holder for waiting in _inside.get() for held in waiting):
            raise ConversationBusy(
                "A tool or hook called back into the conversation that is waiting for it. "
                "Use another conversation_id."
            )
        ahead, moved_at = outcome.ahead, time.monotonic()
        while ahead:
            if (left := deadline - time.monotonic()) <= 0:
                raise ConversationBusy(
                    f"The conversation was still busy after {timeout:g} s, with {ahead} turns ahead. "
                    "Close any stream that is open on it, or raise wait_timeout."
                )
            # Look often when near the head of a queue that moves, and seldom otherwise.
            pause = 0.001 * ahead + min(0.05 * (time.monotonic() - moved_at), _LONGEST_PAUSE)
            yield from Sleep(min(pause, left))
            before, ahead = ahead, (yield from Store(lease.database, lambda tx: leases.ahead_of(tx, lease)))
            moved_at = moved_at if ahead == before else time.monotonic()
    return outcome


def between_turns(
    definition: Definition, address: Address, change: Callable[[Transaction, Row], T]
) -> Flow[T]:
    """Change a conversation when no turn is running in it, without jumping the queue."""

    def attempt(tx: Transaction) -> T | Waiting:
        place = leases.enter(tx, lease, address._replace(config=definition.registration.config))
        if isinstance(place, Waiting):
            return place
        leases.release(tx, lease)
        return change(tx, place.conversation)

    with Lease(definition.database) as lease:
        try:
            return (yield from at_head_of_queue(definition, lease, attempt, synced=True))
        except GeneratorExit:
            raise
        except BaseException:
            with suppress(StoreError):
                yield from Store(lease.database, lambda tx: leases.release(tx, lease), synced=False)
            raise


def registered(definition: Definition, operation: Callable[[Transaction], T], synced: bool) -> Flow[T]:
    """Write as an agent. If it was reset since this handle was built, check the schema again first."""
    while True:
        try:
            return (yield from Store(definition.database, operation, synced))
        except StaleConfig:
            pass
        yield from Block(lambda: definition.register(adopt=False))


@contextmanager
def inside(held: Iterable[Lease]) -> Iterator[None]:
    """A task that is started in the block and outlives it keeps nobody waiting, and so may queue."""
    waiting = list(held)
    token = _inside.set((*_inside.get(), waiting))
    try:
        yield
    finally:
        waiting.clear()
        _inside.reset(token)


async def awaited_inside(held: Iterable[Lease], awaitable: Awaitable[T]) -> T:
    with inside(held):
        return await awaitable
