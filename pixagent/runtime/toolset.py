"""The tools on offer in a turn."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from pixagent.messages import ToolSpec
from pixagent.store.contents import Content
from pixagent.tools.tool import by_name


class Toolset:
    """Sorted by name, so that the order they were given in changes neither a request nor a config."""

    def __init__(self, tools: Iterable[Callable[..., Any]] = ()) -> None:
        self.tools = dict(sorted(by_name(tools).items()))

    @cached_property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self.tools.values())

    @cached_property
    def content(self) -> Content:
        return Content.of_tools(self.specs)

    @cached_property
    def enders(self) -> tuple[str, ...]:
        """The names of the tools whose result ends a run."""
        return tuple(name for name, tool in self.tools.items() if tool.end)

    def plus(self, tools: Iterable[Callable[..., Any]]) -> "Toolset":
        return Toolset([*self.tools.values(), *by_name(tools).values()]) if tools else self


NO_TOOLS = Toolset()
