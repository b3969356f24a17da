"""The ways to take a turn, which `Agent` and `Conversation` share. Each picks a driver for the one loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Unpack

from pixagent.events import RunResult
from pixagent.media import Attachment
from pixagent.runtime import drivers
from pixagent.runtime.job import CallOptions, Job, Mode, RunOptions
from pixagent.runtime.lifecycle import take_turn
from pixagent.runtime.streams import AsyncEventStream, EventStream


class Calls(ABC):
    @abstractmethod
    def _job(
        self, mode: Mode, message: str, options: Mapping[str, Any], image: Attachment | None = None
    ) -> Job: ...

    def chat(self, message: str, image: Attachment | None = None, **options: Unpack[CallOptions]) -> str:
        """Answer a message without tools, in the thread "default" unless another is named."""
        return drivers.run(take_turn(self._job("chat", message, options, image))).text

    async def a_chat(
        self, message: str, image: Attachment | None = None, **options: Unpack[CallOptions]
    ) -> str:
        """`chat`, for async code."""
        return (await drivers.a_run(take_turn(self._job("chat", message, options, image)))).text

    def tool_call(self, prompt: str, **options: Unpack[CallOptions]) -> str:
        """Answer after any number of rounds of tools, in the thread "default" unless another is named."""
        return drivers.run(take_turn(self._job("tool_call", prompt, options))).text

    async def a_tool_call(self, prompt: str, **options: Unpack[CallOptions]) -> str:
        """`tool_call`, for async code."""
        return (await drivers.a_run(take_turn(self._job("tool_call", prompt, options)))).text

    def run(self, task: str, **options: Unpack[RunOptions]) -> RunResult:
        """Do a task, with tools if there are any, in a new thread unless one is named."""
        return drivers.run(take_turn(self._job("run", task, options)))

    async def a_run(self, task: str, **options: Unpack[RunOptions]) -> RunResult:
        """`run`, for async code."""
        return await drivers.a_run(take_turn(self._job("run", task, options)))

    def stream_invoke(self, task: str, **options: Unpack[RunOptions]) -> EventStream:
        """`run`, as events. The last is `done`, which comes after the commit."""
        job = self._job("run", task, options)
        return EventStream(take_turn(job), job.streamed())

    def a_stream_invoke(self, task: str, **options: Unpack[RunOptions]) -> AsyncEventStream:
        """`stream_invoke`, for `async for`."""
        job = self._job("run", task, options)
        return AsyncEventStream(take_turn(job), job.streamed())
