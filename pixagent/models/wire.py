"""What all adapters share. An adapter only translates: a request to a body, and a payload to a reply."""

import base64
import json
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pixagent.errors import InvalidInput, PixagentError, ProviderError
from pixagent.events import Delta
from pixagent.media import is_text
from pixagent.messages import Json, Media, Message, Part, Reply, Request, ToolCall, Usage
from pixagent.models import binding, failures
from pixagent.models.base import Model
from pixagent.models.prices import Price, listed_cost, price_from
from pixagent.models.repair import repair, wire_name
from pixagent.redaction import public_url
from pixagent.threads import in_thread, iterate_in_thread
from pixagent.values import shorten

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
OFFICE_FORMATS = {
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
DEFAULT_TIMEOUT = 600.0
MOST_CONNECTIONS = 1000  # as OpenAI's and Anthropic's SDKs allow
_LONGEST_ERROR = 4000
_KEY = re.compile(r"\s*[!-~]*\s*")
_PROVIDERS_HOST = r"([\w-]+\.)*(api\.openai|api\.anthropic|googleapis)\.com"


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
        api_key: Defaults to the SDK's environment variable, which is never sent to another's `base_url`.
        base_url: Another endpoint that speaks the same API.
        timeout: Seconds to wait for a reply, or for more of a stream.
        client: A ready SDK client, used as it is but for its retries.
        async_client: The same for async calls. Without one, they use `client` on a thread.
        price: What the model costs, in place of the listed price.
        cache: Ask for prompt caching, where the provider needs to be asked.
    """

    provider: ClassVar[str]
    vendor: str | None = None
    """The provider's id in genai-prices."""
    key_variable: ClassVar[str] = ""
    url_variable: ClassVar[str] = ""
    media_limits: dict[str, int]
    """The most bytes an attachment may have, for each type the provider takes. All take text files."""
    call_id_pattern: re.Pattern[str]
    binds_reasoning = False
    """Whether a signature holds only for the prefix that it was made with."""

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
        cache: bool = True,
    ) -> None:
        if base_url is not None and not base_url.lower().startswith(("http://", "https://")):
            raise InvalidInput("base_url must start with http:// or https://.")
        if client is None and async_client is not None:
            raise InvalidInput("async_client= needs client= too, so that sync calls reach the same endpoint.")
        if api_key is not None and not (isinstance(api_key, str) and _KEY.fullmatch(api_key)):
            raise InvalidInput("api_key must be a str of ASCII characters without spaces. Copy it again.")
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise InvalidInput(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        self.name = f"{self.provider}/{model_id}"
        self.model_id = model_id
        self.base_url = base_url
        self.timeout = timeout
        self.price = price_from(price)
        self.cache = cache
        self._api_key = api_key and api_key.strip()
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
    def decode(self, payload: Any) -> Reply: ...

    @abstractmethod
    def stream_decoder(self) -> StreamDecoder: ...

    @abstractmethod
    def send(self, client: Any, body: Json) -> Any: ...

    @abstractmethod
    def send_stream(self, client: Any, body: Json) -> Generator[Any, None, None]: ...

    @abstractmethod
    def explain(self, error: Exception) -> PixagentError | None:
        """An SDK's exception as ours, usually by `failure`; None if it is not the SDK's."""

    async def a_send(self, body: Json) -> Any:
        """`send`, on a thread unless the adapter has an async client for it."""
        return await in_thread(lambda: self.send(self.client(), body))

    def a_send_stream(self, body: Json) -> AsyncGenerator[Any, None]:
        return iterate_in_thread(self.send_stream(self.client(), body))

    def own_settings(self) -> Json:
        """The adapter's own keywords, for `settings`. None stands for a default."""
        return {}

    def secret_variables(self) -> tuple[str, ...]:
        return (self.key_variable,)

    def narrowed(self, request: Request) -> Request:
        """The request in terms that the provider has."""
        return request

    def takes_beside_results(self, part: Part) -> bool:
        return True

    def takes_in_result(self, media: Media) -> bool:
        return False

    def takes_tool_history(self, request: Request) -> bool:
        return True

    def takes_url(self, media: Media) -> bool:
        return (media.url or "").lower().startswith("http")

    # What adapters share.

    def complete(self, request: Request) -> Reply:
        exchange = _Exchange(self, request, stream=False)
        with self.explained():
            return exchange.reply(self.send(self.client(), exchange.body))

    async def a_complete(self, request: Request) -> Reply:
        exchange = _Exchange(self, request, stream=False)
        with self.explained():
            return exchange.reply(await self.a_send(exchange.body))

    def stream(self, request: Request) -> Generator[Delta | Reply, None, None]:
        exchange, decoder = _Exchange(self, request, stream=True), self.stream_decoder()
        with self.explained(), closing(self.send_stream(self.client(), exchange.body)) as chunks:
            for chunk in chunks:
                yield from decoder.feed(chunk)
            if (payload := decoder.payload()) is not None:
                yield exchange.reply(payload)

    async def a_stream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        exchange, decoder = _Exchange(self, request, stream=True), self.stream_decoder()
        with self.explained():
            async with aclosing(self.a_send_stream(exchange.body)) as chunks:
                async for chunk in chunks:
                    for delta in decoder.feed(chunk):
                        yield delta
            if (payload := decoder.payload()) is not None:
                yield exchange.reply(payload)

    def prepare(self) -> None:
        self.client()

    def client(self) -> Any:
        """This process's client. A forked child must not share its parent's sockets."""
        key, given = os.getpid(), self._given[0]
        if key not in self._clients:
            self._clients[key] = self.connect(False) if given is None else self.adopt(given)
        return self._clients[key]

    @cached_property
    def endpoint(self) -> str | None:
        """Where requests go, if that is not the SDK's default."""
        url = self._named_url() or os.environ.get(self.url_variable)
        return public_url(url) if url else None

    @cached_property
    def is_third_party(self) -> bool:
        """Whether the program names a server that is not the provider's. The SDK's own variable, such as
        OPENAI_BASE_URL, says where the provider itself is reached."""
        url = self._named_url()
        return bool(url) and not re.fullmatch(_PROVIDERS_HOST, urlsplit(url).hostname or "")

    def api_key(self) -> str | None:
        """The key to give the SDK. None lets it read the environment, which a third party must not get."""
        return self._api_key or ("none" if self.is_third_party else None)

    def missing_key(self) -> InvalidInput:
        return InvalidInput(
            f"{self.name} has no key. Set {self.key_variable}, or pass {type(self).__name__}(api_key=...)."
        )

    def objection_to(self, media: Media) -> str | None:
        if is_text(media):
            return None
        limit = self.media_limits.get(media.mime_type)
        if media.data is None and not (limit and self.takes_url(media)):
            return "it cannot fetch this URL; pass the file itself"
        if limit is None:
            return f"it takes only text files and {', '.join(self.media_limits)}"
        return f"its limit for this type is {limit:,} bytes" if len(media.data or b"") > limit else None

    def cost(self, usage: Usage) -> float | None:
        return (
            self.price.of(usage)
            if self.price
            else listed_cost(self.endpoint, self.vendor, self.model_id, usage)
        )

    @property
    def origin(self) -> str:
        return f"{self.name} {self.endpoint}" if self.is_third_party else self.name

    @property
    def service(self) -> str:
        return f"{self.provider} {self.endpoint}"

    def secrets(self) -> list[str]:
        clients = [*self._clients.values(), *self._given]
        found = [getattr(client, name, None) for client in clients for name in ("api_key", "auth_token")]
        found += [self._api_key, urlsplit(self._named_url()).password]
        found += map(os.environ.get, self.secret_variables())
        return [secret.strip() for secret in found if isinstance(secret, str)]

    def settings(self) -> Json | None:
        if self._given[0] is not None:
            return None
        settings = {
            "base_url": self.base_url and public_url(self.base_url),
            "timeout": None if self.timeout == DEFAULT_TIMEOUT else self.timeout,
            "price": self.price and asdict(self.price),
            "cache": None if self.cache else False,
            **self.own_settings(),
        }
        return {name: value for name, value in settings.items() if value is not None}

    def failure(self, message: str, status: int | None, headers: Any = None) -> ProviderError:
        """A provider's error as ours. `status` is None if the connection failed."""
        kind, delay = failures.kind_of(message, status), failures.delay_in(headers or {}, message)
        message = shorten(message, _LONGEST_ERROR)
        if status is None and self.endpoint:
            message += f" (Check that a server answers at {self.endpoint}.)"
        if (status == 401 or "API key" in message) and self.base_url and not self._api_key:
            message += f" (A model with a base_url needs its own key: {type(self).__name__}(api_key=...).)"
        return ProviderError(f"{self.name}: {message}", kind, status=status, retry_after=delay)

    def __getstate__(self) -> Json:
        return {**self.__dict__, "_clients": {}}

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Raise the SDK's errors in the block as ours."""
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

    def _named_url(self) -> str:
        return str(self.base_url or getattr(self._given[0], "base_url", ""))


class _Exchange:
    """One request on its way to the wire, and its reply on the way back."""

    def __init__(self, model: WireModel, request: Request, stream: bool) -> None:
        self.model, self.request = model, model.narrowed(request)
        self.messages = repair(self.request, model)
        if model.binds_reasoning:
            self.messages = binding.still_bound(self.request, self.messages)
        self.body = model.encode(self.request, self.messages, stream)

    def reply(self, payload: Any) -> Reply:
        try:
            reply = self.model.decode(payload)
        except (LookupError, TypeError, AttributeError) as error:
            message = f"{self.model.name} sent something that is not a reply: {str(payload)[:300]}"
            raise ProviderError(message, "malformed") from error
        if any(isinstance(part, ToolCall) for part in reply.parts):
            reply = replace(reply, parts=tuple(map(self._with_our_name, reply.parts)))
        return binding.sealed(reply, self.request, self.messages) if self.model.binds_reasoning else reply

    def _with_our_name(self, part: Part) -> Part:
        if not isinstance(part, ToolCall):
            return part
        names = (tool.name for tool in self.request.tools if wire_name(tool.name) == part.name)
        return replace(part, name=next(names, part.name))


def with_settings(body: Json, settings: Mapping[str, Any]) -> Json:
    """A body with the user's settings. They add to its objects and to its tools, and replace the rest."""
    for name, value in settings.items():
        if name == "api_key":
            raise InvalidInput("api_key is not a model setting. Pass it to the model's class.")
        if name == "stream":
            raise InvalidInput("stream is not a model setting. Call stream_invoke to stream.")
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            value = body[name] | value
        elif name == "tools":
            value = [*body.get(name, ()), *value]
        body[name] = value
    return body


def encoded(media: Media) -> str:
    return base64.b64encode(media.data or b"").decode()


def parse_arguments(text: str | Json | None) -> Json | str:
    """A call's arguments as an object, or as the text the model sent if that is not one."""
    if not isinstance(text, str):
        return text or {}
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text.strip() or "{}"), dict):
            return arguments
    return text
