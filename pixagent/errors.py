"""Every error pixagent raises. Each message names the cause and the fix."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple


class PixagentError(Exception):
    """The base of all our errors. One that ended a turn has its `turn_id`."""

    turn_id: str | None = None


class InvalidInput(PixagentError, ValueError):
    """An argument cannot be used. Nothing was sent or stored."""


class NotFound(PixagentError, LookupError):
    """No such database, agent, conversation or turn."""


class MissingExtra(PixagentError, ImportError):
    """An optional dependency is not installed."""


class StoreError(PixagentError):
    """The database could not be reached, or refused a statement."""


class SchemaConflict(PixagentError):
    """An agent of this name is stored with another model or other tools."""

    def __init__(self, message: str, differences: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.differences = list(differences)


class WrongUser(PixagentError, PermissionError):
    """The conversation belongs to another `user_id`."""


class ConversationBusy(PixagentError):
    """Another turn holds the conversation, and waiting longer would not help."""


class LeaseLost(PixagentError):
    """The turn no longer holds its conversation, so it may neither commit nor start a tool."""


FailureKind = Literal["unavailable", "malformed", "quota", "overflow", "rejected", "refused", "truncated"]


class ProviderError(PixagentError):
    """A model request failed.

    `kind` decides what happens next: "unavailable" and "malformed" are retried, then go to a fallback
    model; "quota" goes straight to a fallback; "overflow" is retried with less history; the rest end
    the turn.
    """

    def __init__(
        self,
        message: str,
        kind: FailureKind = "rejected",
        *,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after


class ToolError(PixagentError):
    """Raise this in a tool, or in a `before_tool` hook, to send its message to the model."""


class PendingCall(NamedTuple):
    """A tool call that waits for a decision. `turn_id` is the one to give `approve` or `deny`."""

    turn_id: str
    conversation_id: str
    call_id: str
    name: str
    arguments: dict[str, Any]


class ApprovalRequired(PixagentError):
    """The turn is paused until its `calls` are approved or denied."""

    def __init__(self, message: str, calls: Sequence[PendingCall] = ()) -> None:
        super().__init__(message)
        self.calls = list(calls)


class MaxStepsExceeded(PixagentError):
    """The model gave no final answer within `max_steps`."""


class MaxHandoffsExceeded(PixagentError):
    """The turn changed hands more than `max_handoffs` times."""


class BudgetExceeded(PixagentError):
    """The run reached `max_total_tokens` or `max_cost_usd`."""


class InvalidOutput(PixagentError):
    """The model's replies did not fit `output_cls`."""


class TurnFailed(PixagentError):
    """Other code, such as a hook, raised during the turn. Its exception is the `__cause__`."""
