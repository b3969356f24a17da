"""The interface between the loop and any model."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from typing import Literal, TypeAlias, get_args

from pixagent.errors import ProviderError
from pixagent.events import Delta, ReasoningEvent, TextEvent
from pixagent.messages import Json, Media, Reasoning, Reply, Request, StopReason, Text, ToolCall, Usage
from pixagent.models.prices import Price
from pixagent.threads import in_thread, iterate_in_thread

Feature: TypeAlias = Literal["forced_tools", "tool_subset", "output_schema", "output_schema_with_tools"]
_STOP_REASONS = get_args(StopReason)


class Model(ABC):
    """A model. Set `name` and write `complete`; the other three ways to call it then work.

    Raise `ProviderError` with a `kind` to say whether a failure is worth retrying. A model does not
    retry, store or price anything itself.
    """

    name: str
    """"provider/model-id". It is part of an agent's schema."""
    price: Price | None = None
    refuses: frozenset[Feature] = frozenset()
    """What the model is known to reject. The loop asks for these in words, and checks the reply."""

    @abstractmethod
    def complete(self, request: Request) -> Reply:
        """Send one request."""

    async def a_complete(self, request: Request) -> Reply:
        """`complete`, on a thread unless the model has an async way."""
        return await in_thread(lambda: self.complete(request))

    def stream(self, request: Request) -> Generator[Delta | Reply, None, None]:
        """Yield deltas, then the whole reply. A stream that ends with no reply counts as cut."""
        reply = checked_reply(self, self.complete(request))
        for part in reply.parts:
            if isinstance(part, Text | Reasoning):
                yield TextEvent(part.text) if isinstance(part, Text) else ReasoningEvent(part.text)
        yield reply

    def a_stream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        """`stream`, on a thread unless the model has an async way."""
        return iterate_in_thread(self.stream(request))

    def prepare(self) -> None:  # noqa: B027
        """Raise if no request could be sent, as when a key is missing. Called before a new turn is logged."""

    def objection_to(self, media: Media) -> str | None:
        """Why the model cannot take this attachment, or None if it can."""
        return None

    def takes_schema(self, schema: Json) -> bool:
        """Whether the model can be held to this output schema. If not, the loop asks for it in words."""
        return True

    def cost(self, usage: Usage) -> float | None:
        """The price of a request in US dollars, or None if it is unknown."""
        return self.price.of(usage) if self.price else None

    @property
    def origin(self) -> str:
        """Who can read this model's opaque data."""
        return self.name

    @property
    def service(self) -> str:
        """Who serves this model. A fallback gets the agent's model settings only if that is the same."""
        return self.name.partition("/")[0]

    def secrets(self) -> list[str]:
        """The strings to hide should an error quote them."""
        return []

    def settings(self) -> Json | None:
        """The keywords that rebuild this model from its name, without secrets; None if none can."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def checked_reply(model: Model, reply: object) -> Reply:
    """What a model of the user's own gave, which would otherwise be stored as an empty answer."""
    if (
        isinstance(reply, Reply)
        and reply.stop_reason in _STOP_REASONS
        and isinstance(reply.parts, tuple | list)
        and all(isinstance(part, Text | Reasoning | ToolCall) for part in reply.parts)
    ):
        return reply
    raise ProviderError(
        f"{model.name} must give a reply such as Reply((Text('Hi.'),), 'stop'), not {repr(reply)[:200]}."
    )
