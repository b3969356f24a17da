"""What all adapters share. An adapter only translates: a request to a body, and a payload to a reply."""

import asyncio
import json
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager, suppress
from dataclasses import asdict, replace
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pixagent.errors import FailureKind, InvalidInput, PixagentError, ProviderError
from pixagent.events import Delta
from pixagent.messages import Json, Media, Message, Reply, Request, ToolCall, Usage
from pixagent.models.base import Model
from pixagent.models.prices import Price, listed_cost
from pixagent.models.repair import repair, wire_name
from pixagent.redaction import public_url
from pixagent.threads import in_thread, iterate_in_thread

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
DEFAULT_TIMEOUT = 600.0

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceeds the (context window|available context size)|maximum context length"
    r"|(prompt|input) is too long|input tokens exceeded|input token count.*exceeds the maximum"
    r"|too large for model with|request_too_large",
    re.IGNORECASE,
)
_QUOTA = re.compile(r"insufficient_quota|enforced_spend_limit_reached|credit balance", re.IGNORECASE)


class StreamDecoder(ABC):
    """Reads one stream."""

    @abstractmethod
    def feed(self, chunk: Any) -> Iterable[Delta]:
        """Take in a chunk, and give the text it adds."""

    @abstractmethod
    def payload(self) -> Any | None:
        """The stream as the payload of a plain response, or None if its end was not seen."""


class WireModel(Model):
    """A model behind a provider's SDK.

    Args:
        model_id: The provider's name for the model.
        api_key: Defaults to the SDK's environment variable.
        base_url: Another endpoint that speaks the same API.
        timeout: Seconds to wait for a reply, or for more of a stream.
        client: A ready SDK client, used as it is but for its retries.
        async_client: The same for async calls. Without one, they use `client` on a thread.
        price: What the model costs, in place of the listed price.
    """

    provider: ClassVar[str]
    vendor: ClassVar[str | None] = None
    """The provider's id in genai-prices."""
    media_limits: ClassVar[Mapping[str, int]] = {}
    """The most bytes an attachment may have, for each type the provider takes."""
    call_id_pattern = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def __init__(
        self,
        model_id: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        client: Any = None,
        async_client: Any = None,
        price: Price | Json | None = None,
    ) -> None:
        if client is None and async_client is not None:
            raise InvalidInput("async_client= needs client= too, so that sync calls reach the same endpoint.")
        self.name = f"{self.provider}/{model_id}"
        self.model_id = model_id
        self.base_url = base_url
        self.timeout = timeout
        self.price = Price(**price) if isinstance(price, dict) else price
        self._api_key = api_key
        self._given = (client, async_client)
        self._clients: dict[object, Any] = {}

    # What an adapter writes.

    @abstractmethod
    def connect(self, asynchronous: bool) -> Any:
        """A new SDK client, with a timeout and without retries."""

    def adopt(self, client: Any) -> Any:
        """A user's client, without retries."""
        return client

    @abstractmethod
    def encode(self, request: Request, messages: list[Message], stream: bool) -> Json:
        """The body for a request, given its repaired messages."""

    @abstractmethod
    def decode(self, payload: Any, body: Json) -> Reply:
        """The reply in a payload. `body` is the request that it answers."""

    @abstractmethod
    def stream_decoder(self) -> StreamDecoder: ...

    @abstractmethod
    def send(self, client: Any, body: Json) -> Any: ...

    @abstractmethod
    def send_stream(self, client: Any, body: Json) -> Generator[Any, None, None]: ...

    @abstractmethod
    def explain(self, error: Exception) -> ProviderError | None:
        """An SDK's exception as ours, usually by `failure`; None if it is not the SDK's."""

    async def a_send(self, body: Json) -> Any:
        """`send`, on a thread unless the adapter has an async client for it."""
        return await in_thread(lambda: self.send(self.client(), body))

    def a_send_stream(self, body: Json) -> AsyncGenerator[Any, None]:
        return iterate_in_thread(self.send_stream(self.client(), body))

    def takes_in_result(self, media: Media) -> bool:
        return False

    def takes_tool_history(self, request: Request) -> bool:
        return True

    def takes_url(self, media: Media) -> bool:
        return (media.url or "").lower().startswith("http")

    # What adapters share.

    def body(self, request: Request, stream: bool = False) -> Json:
        """What the SDK is given for a request."""
        return self.encode(request, repair(request, self), stream)

    def complete(self, request: Request) -> Reply:
        body = self.body(request)
        with self._explained():
            return self._reply(self.send(self.client(), body), request, body)

    async def a_complete(self, request: Request) -> Reply:
        body = self.body(request)
        with self._explained():
            return self._reply(await self.a_send(body), request, body)

    def stream(self, request: Request) -> Generator[Delta | Reply, None, None]:
        body, decoder = self.body(request, stream=True), self.stream_decoder()
        with self._explained(), closing(self.send_stream(self.client(), body)) as chunks:
            for chunk in chunks:
                yield from decoder.feed(chunk)
            if (payload := decoder.payload()) is not None:
                yield self._reply(payload, request, body)

    async def a_stream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        body, decoder = self.body(request, stream=True), self.stream_decoder()
        with self._explained():
            async with aclosing(self.a_send_stream(body)) as chunks:
                async for chunk in chunks:
                    for delta in decoder.feed(chunk):
                        yield delta
            if (payload := decoder.payload()) is not None:
                yield self._reply(payload, request, body)

    def client(self) -> Any:
        """This process's client. A forked child must not share its parent's sockets."""
        key, given = os.getpid(), self._given[0]
        if key not in self._clients:
            self._clients[key] = self.connect(False) if given is None else self.adopt(given)
        return self._clients[key]

    def async_client(self) -> Any | None:
        """This event loop's client, or None if the user gave only a blocking one."""
        loop, (given, given_async) = asyncio.get_running_loop(), self._given
        if given is not None and given_async is None:
            return None
        if loop not in self._clients:
            for key in list(self._clients):
                if isinstance(key, asyncio.AbstractEventLoop) and key.is_closed():
                    self._clients.pop(key, None)
            self._clients[loop] = self.connect(True) if given is None else self.adopt(given_async)
        return self._clients[loop]

    def objection_to(self, media: Media) -> str | None:
        limit = self.media_limits.get(media.mime_type)
        if limit is None:
            return f"it takes only {', '.join(self.media_limits)}"
        if media.data is None:
            return None if self.takes_url(media) else "it cannot fetch this URL; pass the file itself"
        return f"its limit for this type is {limit:,} bytes" if len(media.data) > limit else None

    def cost(self, usage: Usage) -> float | None:
        if self.price:
            return self.price.of(usage)
        vendor = self.vendor if self.base_url is None or not _is_local(self.base_url) else None
        return listed_cost(vendor, self.model_id, usage) if vendor else None

    @property
    def origin(self) -> str:
        endpoint = self.base_url or getattr(self._given[0], "base_url", None)
        return f"{self.name} {public_url(str(endpoint))}" if endpoint else self.name

    def secrets(self) -> list[str]:
        clients = list(self._clients.values())
        found = [getattr(client, name, None) for client in clients for name in ("api_key", "auth_token")]
        found += [self._api_key, urlsplit(self.base_url or "").password]
        return [secret for secret in found if isinstance(secret, str)]

    def settings(self) -> Json | None:
        if self._given[0] is not None:
            return None
        settings = {
            "base_url": self.base_url and public_url(self.base_url),
            "timeout": None if self.timeout == DEFAULT_TIMEOUT else self.timeout,
            "price": self.price and asdict(self.price),
        }
        return {name: value for name, value in settings.items() if value}

    def failure(self, message: str, status: int | None, headers: Any = None) -> ProviderError:
        """Classify a provider's error. `status` is None if the connection failed."""
        kind: FailureKind = "rejected"
        if status == 402 or _QUOTA.search(message):
            kind = "quota"
        elif status == 413 or _OVERFLOW.search(message):
            kind = "overflow"
        elif status is None or status in (408, 409, 429) or status >= 500:
            kind = "unavailable"
        return ProviderError(
            f"{self.name}: {message}", kind, status=status, retry_after=_delay(headers or {})
        )

    def __getstate__(self) -> Json:
        return {**self.__dict__, "_clients": {}}

    def _reply(self, payload: Any, request: Request, body: Json) -> Reply:
        try:
            reply = self.decode(payload, body)
        except (LookupError, TypeError, AttributeError) as error:
            message = f"{self.name} sent something that is not a reply: {str(payload)[:300]}"
            raise ProviderError(message, "malformed") from error
        if not any(isinstance(part, ToolCall) for part in reply.parts):
            return reply
        names = {wire_name(tool.name): tool.name for tool in request.tools}
        parts = [
            replace(part, name=names.get(part.name, part.name)) if isinstance(part, ToolCall) else part
            for part in reply.parts
        ]
        return replace(reply, parts=tuple(parts))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except PixagentError:
            raise
        except json.JSONDecodeError as error:
            raise ProviderError(f"{self.name} sent invalid JSON: {error}", "malformed") from error
        except Exception as error:
            if (explained := self.explain(error)) is None:
                raise
            raise explained from error


def parse_arguments(text: str | Json | None) -> Json | str:
    """A call's arguments as an object, or as the text the model sent if that is not one."""
    if not isinstance(text, str):
        return text or {}
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text.strip() or "{}"), dict):
            return arguments
    return text


def _delay(headers: Any) -> float | None:
    """The seconds that Retry-After asks for, given as a number or as a date."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ip_address(host).is_private
    return host == "localhost"
