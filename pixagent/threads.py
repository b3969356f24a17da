"""Bridges between blocking and async code. None of them touches the caller's event loop."""

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def spawn(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a thread of its own, with the caller's context variables.

    A pool would make one conversation wait for another's slow tool, and a hung tool would keep the
    interpreter from exiting.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except StopIteration as error:  # asyncio cannot deliver this one
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="pixagent", daemon=True).start()
    return future


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(spawn(work))


async def iterate_in_thread(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """Read a blocking generator on one thread, which also closes it once the reader has left."""
    loop, left, end = asyncio.get_running_loop(), threading.Event(), object()
    queue: asyncio.Queue[Any] = asyncio.Queue()

    def pump() -> None:
        try:
            with closing(items):
                for item in items:
                    if left.is_set():
                        return
                    loop.call_soon_threadsafe(queue.put_nowait, item)
        finally:
            with suppress(RuntimeError):  # the reader's loop has closed
                loop.call_soon_threadsafe(queue.put_nowait, end)

    pumped = spawn(pump)
    try:
        while (item := await queue.get()) is not end:
            yield item
        await asyncio.wrap_future(pumped)
    finally:
        left.set()


def in_background(awaitable: Awaitable[T]) -> Future[T]:
    """Run an awaitable on a background loop.

    The loop outlives the call, so that async tools can share clients and connections.
    """

    async def run() -> T:
        return await awaitable

    if threading.current_thread().name == _LOOP_THREAD:  # it cannot wait for itself
        return spawn(lambda: asyncio.run(run()))
    return asyncio.run_coroutine_threadsafe(run(), background_loop(_LOOP_THREAD))


def wait_for(awaitable: Awaitable[T]) -> T:
    """Block until an awaitable is done. Ctrl-C cancels it."""
    future = in_background(awaitable)
    try:
        return future.result()
    finally:
        future.cancel()


_LOOP_THREAD = "pixagent-loop"


@cache
def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """This process's event loop of that name, on a thread of its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop


def at_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the platforms that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


at_fork(after_in_child=background_loop.cache_clear)
