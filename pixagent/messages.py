"""What is said to a model and what it says back, in no provider's format.

A part's `opaque` holds what only its provider understands, such as a signature. It is JSON, it is
stored with the part, and it goes back only to the message's `origin`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Json: TypeAlias = dict[str, Any]
StopReason: TypeAlias = Literal["stop", "length", "paused", "refusal", "filtered", "malformed", "other"]


@dataclass(frozen=True, slots=True)
class Text:
    """Words from the user or the model."""

    text: str
    opaque: Json | None = None


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A model's thinking. The text may be a summary, or empty."""

    text: str
    opaque: Json | None = None


@dataclass(frozen=True, slots=True)
class Media:
    """An image, document, recording or video: its bytes, or a URL for the provider to fetch."""

    mime_type: str
    data: bytes | None = field(default=None, repr=False)
    url: str | None = None
    name: str | None = None

    @property
    def label(self) -> str:
        """Its name and type, as a marker gives them."""
        return f"{self.name} ({self.mime_type})" if self.name else self.mime_type


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is a str only if the model sent no JSON object."""

    name: str
    arguments: Json | str = field(default_factory=dict)
    id: str = ""
    opaque: Json | None = None


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the model is told about a tool call."""

    call_id: str
    name: str
    text: str
    is_error: bool = False
    media: tuple[Media, ...] = ()


Part: TypeAlias = Text | Reasoning | Media | ToolCall | ToolResult


@dataclass(frozen=True, slots=True)
class Message:
    """One side's contribution. Tool results are parts of a user message."""

    role: Literal["user", "assistant"]
    parts: tuple[Part, ...]
    origin: str | None = None

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def media(self) -> tuple[Media, ...]:
        return tuple(part for part in self.parts if isinstance(part, Media))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens and their price. Input includes cache reads and writes; output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float | None = None

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
        )


NO_USAGE = Usage(cost_usd=0.0)


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class Request:
    """Everything a model is given for one reply. `allowed_tools`, if any, narrows `tool_choice`."""

    system_prompt: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    tool_choice: Literal["auto", "required", "none"] = "auto"
    allowed_tools: tuple[str, ...] = ()
    output_schema: Json | None = None
    max_tokens: int | None = None
    model_kwargs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # Whether a later request will start with this one, which makes it worth caching.
    reusable: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's whole reply. One that calls tools stops with "stop", like any finished reply.

    `detail` is the provider's own stop reason or refusal. `usage` is None if it reported none.
    """

    parts: tuple[Part, ...]
    stop_reason: StopReason = "stop"
    usage: Usage | None = None
    detail: str | None = None
