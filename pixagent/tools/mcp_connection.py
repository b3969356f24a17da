"""Keeps an MCP server connected. All of this runs on one background event loop, apart from its callers."""

import asyncio
import atexit
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar

from pixagent.errors import ToolError
from pixagent.redaction import scrub
from pixagent.threads import at_fork, background_loop
from pixagent.tools.mcp_endpoint import Endpoint

T = TypeVar("T")

_STOP_SECONDS = 10
_sessions: set["_Session"] = set()
_inherited: list["_Session"] = []  # a forked child must neither use nor finalise its parent's


def in_mcp_loop(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, background_loop("pixagent-mcp"))


class Connection:
    """One session after another. A pickled or forked copy opens its own."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.endpoint = endpoint
        self.timeout = timeout
        self._session: _Session | None = None

    async def use(self, work: Callable[[Any], Awaitable[T]]) -> T:
        """Do something with the SDK's client. What may have reached a tool is never sent again."""
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        session = self._current()
        try:
            try:
                return await work(await self._client(session))
            except SessionNotFoundError:  # the server has restarted, and turned the request away
                session.ended.set()
                return await work(await self._client(self._current()))
        except ToolError:
            raise
        except ConnectionClosedError:
            problem = "was lost before it answered. The request may or may not have taken effect."
        except Exception as error:
            problem = f"failed: {session.explain(error)}"
        raise self._failure(problem)  # outside the handlers, as the SDK's exceptions may hold secrets

    async def close(self) -> None:
        if self._session in _sessions:
            await self._session.close()

    def __reduce__(self) -> tuple[type[Self], tuple[Endpoint, float]]:
        return type(self), (self.endpoint, self.timeout)

    def _current(self) -> "_Session":
        if self._session not in _sessions or self._session.ended.is_set():
            self._session = _Session(self, self.endpoint, self.timeout)
        return self._session

    async def _client(self, session: "_Session") -> Any:
        await session.settled.wait()
        if session.client is None:
            fix = "url and headers" if self.endpoint.url else "command, and what it wrote to stderr"
            raise self._failure(f"could not be reached: {session.problem} Check its {fix}.")
        return session.client

    def _failure(self, problem: str) -> ToolError:
        return ToolError(f"The MCP server {self.endpoint.label} {scrub(problem, self.endpoint.given())}")


class _Session:
    """The SDK's client must be entered and left by one task, so it has a task to itself."""

    def __init__(self, owner: Connection, endpoint: Endpoint, timeout: float) -> None:
        self.client: Any = None
        self.problem = "it was closed."
        self.settled = asyncio.Event()  # it has connected, or has failed to
        self.ended = asyncio.Event()
        self._status = 200
        self._task = asyncio.create_task(self._hold(endpoint, timeout))
        self.finalizer = weakref.finalize(owner, self._task.get_loop().call_soon_threadsafe, self.ended.set)
        _sessions.add(self)

    async def close(self) -> None:
        self.ended.set()
        await asyncio.wait([self._task])

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        said = "it did not answer within connect_timeout" if isinstance(error, TimeoutError) else str(error)
        status = f" (HTTP {self._status})" if self._status >= 400 else ""
        return f"{said.rstrip('.') or type(error).__name__}{status}."

    async def _hold(self, endpoint: Endpoint, timeout: float) -> None:
        import anyio
        from mcp import Client

        try:
            with anyio.fail_after(timeout) as connecting:
                async with Client(self._watched(endpoint), cache=None) as self.client:
                    connecting.deadline = float("inf")
                    self.settled.set()
                    await self.ended.wait()
        except Exception as error:
            self.problem = self.explain(error)
        finally:
            self.ended.set()
            self.settled.set()
            self.finalizer.detach()
            _sessions.discard(self)

    @asynccontextmanager
    async def _watched(self, endpoint: Endpoint) -> AsyncIterator[Any]:
        """The SDK would tell of a server's death only at the next call, which would then be lost."""
        import anyio

        sending, receiving = anyio.create_memory_object_stream[Any]()

        async def relay() -> None:
            with sending, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in reading:
                    await sending.send(message)
            self.ended.set()

        async with endpoint.transport(self._note) as (reading, writing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay)
            yield receiving, writing
            tasks.cancel_scope.cancel()

    async def _note(self, response: Any) -> None:
        """The SDK's errors leave out the HTTP status."""
        if response.request.method == "POST":
            self._status = response.status_code


@atexit.register
def _close_all() -> None:
    wait([in_mcp_loop(session.close()) for session in list(_sessions)], _STOP_SECONDS)


def _disown_all() -> None:
    while _sessions:
        _inherited.append(_sessions.pop())
        _inherited[-1].finalizer.detach()


at_fork(after_in_child=_disown_all)
