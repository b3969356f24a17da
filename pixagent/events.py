"""What a run gives its caller: events while it streams, and a result at the end."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from pixagent.messages import ToolCall, ToolResult, Usage


@dataclass(frozen=True, slots=True)
class StepResult:
    """One reply of the model, and the results of the tools it called. `index` starts at 1."""

    type: ClassVar[Literal["step"]] = "step"
    index: int
    agent: str
    text: str
    tools_used: tuple[ToolCall, ...]
    tool_results: tuple[ToolResult, ...]
    usage: Usage


@dataclass(frozen=True, slots=True)
class Plan:
    """What the model means to do next."""

    type: ClassVar[Literal["plan"]] = "plan"
    task: str
    steps: list[str]


@dataclass(frozen=True, slots=True)
class RunResult:
    """A committed turn. `tools_used` and `usage` cover the whole run; `usage` includes sub-agents."""

    text: str
    output: Any
    tools_used: list[ToolCall]
    usage: Usage
    steps: list[StepResult]
    stop_reason: str
    visited_agents: list[str]
    conversation_id: str
    turn_id: str

    @property
    def structured_data(self) -> list[Any]:
        """`output` in a list, which is empty if the run had no `output_cls`."""
        return [] if self.output is None else [self.output]

    @property
    def final_agent(self) -> str:
        """The name of the agent that answered."""
        return self.visited_agents[-1]

    @property
    def handoff_count(self) -> int:
        """How often the turn changed hands."""
        return len(self.visited_agents) - 1


@dataclass(frozen=True, slots=True)
class TextEvent:
    """More of the model's words."""

    type: ClassVar[Literal["text"]] = "text"
    delta: str


@dataclass(frozen=True, slots=True)
class ReasoningEvent:
    """More of the model's thinking."""

    type: ClassVar[Literal["reasoning"]] = "reasoning"
    delta: str


@dataclass(frozen=True, slots=True)
class ToolCallEvent:
    """The model asked for a tool."""

    type: ClassVar[Literal["tool_call"]] = "tool_call"
    call: ToolCall


@dataclass(frozen=True, slots=True)
class ToolResultEvent:
    """A tool call has its result."""

    type: ClassVar[Literal["tool_result"]] = "tool_result"
    result: ToolResult


@dataclass(frozen=True, slots=True)
class HandoffEvent:
    """Another agent took over the turn."""

    type: ClassVar[Literal["handoff"]] = "handoff"
    from_agent: str
    to_agent: str


@dataclass(frozen=True, slots=True)
class DoneEvent:
    """The turn is committed."""

    type: ClassVar[Literal["done"]] = "done"
    result: RunResult


Delta: TypeAlias = TextEvent | ReasoningEvent
Event: TypeAlias = Delta | ToolCallEvent | ToolResultEvent | StepResult | Plan | HandoffEvent | DoneEvent
