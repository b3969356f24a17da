"""The async SDK clients of one model. Each belongs to one event loop, and serves a few requests at a time.

An HTTP pool looks at all its connections twice for each request. With 1,000 requests in flight, one client
would spend most of its time on that.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

_REQUESTS_EACH = 16


class AsyncClients:
    """`connect` gives a client. Those that are `owned` are closed when their loop shuts down."""

    def __init__(self, connect: Callable[[], Any], owned: bool) -> None:
        self._connect = connect
        self._owned = owned
        self._loops: dict[asyncio.AbstractEventLoop, _OnLoop] = {}

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[Any]:
        here = self._loops.get(asyncio.get_running_loop()) or await self._start()
        if not here.free:
            here.made.append(self._connect())
            here.free += here.made[-1:] * _REQUESTS_EACH
        client = here.free.pop()
        try:
            yield client
        finally:
            here.free.append(client)

    async def _start(self) -> "_OnLoop":
        for loop in list(self._loops):
            if loop.is_closed():
                self._loops.pop(loop, None)
        loop = asyncio.get_running_loop()
        here = self._loops[loop] = _OnLoop(self._keep_until_shutdown(loop))
        await anext(here.keeper)
        return here

    async def _keep_until_shutdown(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        """A loop that shuts down closes its generators, which is the last moment to close its sockets."""
        try:
            yield
        finally:
            here = self._loops.pop(loop, None)
            for client in here.made if here and self._owned else ():
                await client.close()


class _OnLoop:
    """`free` holds a client once for each more request that it may take."""

    def __init__(self, keeper: AsyncGenerator[None, None]) -> None:
        self.keeper = keeper
        self.made: list[Any] = []
        self.free: list[Any] = []
