"""The points at which an application can watch a turn, or stop it."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, TypeAlias

from pixagent.errors import InvalidInput
from pixagent.events import StepResult
from pixagent.messages import ToolCall, ToolResult

Nothing: TypeAlias = Awaitable[None] | None


@dataclass(frozen=True, slots=True)
class StepContext:
    """Where a turn stands. `agent` is the `Agent` that acts, and `step_index` starts at 1."""

    agent: Any
    step_index: int
    task_input: str
    conversation_id: str
    user_id: str | None
    turn_id: str


class AgentHooks:
    """Override any of these, with `def` or `async def`. An exception fails the turn.

    A resumed turn calls them again only for the step at which it had stopped.
    """

    def before_step(self, context: StepContext) -> Nothing:
        """Called before the model is asked."""
        return None

    def after_step(self, context: StepContext, result: StepResult) -> Nothing:
        """Called once the reply's tools have run, and before the turn commits."""
        return None

    def before_tool(self, context: StepContext, call: ToolCall) -> Awaitable[bool | None] | bool | None:
        """Called with valid arguments. To refuse the call, return False, or raise `ToolError` to say why."""
        return None

    def after_tool(self, context: StepContext, call: ToolCall, result: ToolResult) -> Nothing:
        """Called once the result is logged."""
        return None


def checked_hooks(hooks: Any) -> AgentHooks | None:
    """A guard that is never called would go unnoticed."""
    names = [name for name in vars(AgentHooks) if not name.startswith("_")]
    if hooks is None or (not isinstance(hooks, type) and any(hasattr(hooks, name) for name in names)):
        return hooks
    raise InvalidInput(f"hooks must be one instance of an AgentHooks subclass, not {hooks!r}.")
