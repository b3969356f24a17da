"""A model that follows a script, for tests and tutorials."""

import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeAlias

from pixagent.errors import ProviderError
from pixagent.events import Delta, TextEvent
from pixagent.messages import Part, Reply, Request, Text, Usage
from pixagent.models.base import Model
from pixagent.models.prices import Price

Line: TypeAlias = str | Part | Sequence[str | Part] | Reply | BaseException


class MockModel(Model):
    """Plays a script, one line for each request, or answers by a function of the request.

    A line is a text, a `ToolCall`, a list of those, a whole `Reply`, an exception to raise, or a
    function that gives one of these. `requests` holds what the model was asked. Words count as tokens.
    """

    def __init__(
        self,
        script: Iterable[Line | Callable[[Request], Line]] | Callable[[Request], Line] = (),
        *,
        name: str = "mock/model",
        price: Price | None = None,
    ) -> None:
        self.name = name
        self.price = price
        self.requests: list[Request] = []
        self._function = script if callable(script) else None
        self.script = deque(() if callable(script) else [script] if isinstance(script, str) else script)

    def complete(self, request: Request) -> Reply:
        self.requests.append(request)
        line = self._next_line(request)
        if isinstance(line, BaseException):
            raise line
        if isinstance(line, Reply):
            return line
        items = [line] if isinstance(line, str | Part) else line
        parts = tuple(Text(item) if isinstance(item, str) else item for item in items)
        heard = [Text(request.system_prompt), *(part for said in request.messages for part in said.parts)]
        return Reply(parts, usage=Usage(_words(heard), _words(parts)))

    def stream(self, request: Request) -> Generator[Delta | Reply, None, None]:
        for item in super().stream(request):
            if isinstance(item, TextEvent):
                yield from map(TextEvent, re.findall(r"\S+\s*|\s+", item.delta))
            else:
                yield item

    def _next_line(self, request: Request) -> Line:
        try:
            line = self._function or self.script.popleft()
        except IndexError:
            raise ProviderError(
                f"MockModel's script has no line for request {len(self.requests)}. Add one to it."
            ) from None
        return line(request) if callable(line) else line


def _words(parts: Iterable[Part]) -> int:
    return sum(len(getattr(part, "text", "call").split()) for part in parts)
