"""Requests through `client.post`, which the OpenAI and Anthropic SDKs both make public.

Their typed wrappers rebuild every message and reply as an object, which takes longer than the rest of
a stored turn.
"""

import os
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, suppress
from functools import cached_property, partial
from types import ModuleType
from typing import Any, ClassVar

from pydantic_core import to_json

from pixagent.errors import ProviderError
from pixagent.messages import Json
from pixagent.models.async_clients import AsyncClients
from pixagent.models.sse import Events, loads
from pixagent.models.wire import WireModel

_REQUEST_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


class PostingModel(WireModel):
    path: ClassVar[str]
    request_options: ClassVar[Json] = {}
    headers_variable: ClassVar[str]
    account_headers: ClassVar[tuple[str, ...]] = ()
    """Like those that `headers_variable` lists, the SDK takes these from the environment. They are not for
    a third party."""

    @abstractmethod
    def key_header(self) -> dict[str, str]: ...

    @abstractmethod
    def import_sdk(self) -> ModuleType: ...

    @cached_property
    def sdk(self) -> ModuleType:
        return self.import_sdk()

    def client_options(self, asynchronous: bool) -> Json:
        timeout = self.sdk.Timeout(self.timeout, connect=10)
        options = {"api_key": self.api_key(), "base_url": self.base_url, "timeout": timeout, "max_retries": 0}
        # Left to make its own, the SDK would close an async one on whichever loop runs next.
        http_client = self.sdk.DefaultAsyncHttpxClient if asynchronous else self.sdk.DefaultHttpxClient
        options["http_client"] = http_client(verify=self._tls)
        if self.is_third_party:
            named = re.findall(r"^\s*([^:\s]+)\s*:", os.environ.get(self.headers_variable, ""), re.MULTILINE)
            withheld = dict.fromkeys((*named, *self.account_headers), self.sdk.omit)
            options["default_headers"] = withheld | self.key_header()
        return options

    def adopt(self, client: Any) -> Any:
        return client.with_options(max_retries=0)

    def send(self, client: Any, body: Json) -> Any:
        return loads(self._post(client, body).content)

    def send_stream(self, client: Any, body: Json) -> Generator[Any, None, None]:
        with self._post(client, body, self.sdk.Stream[object]) as stream:
            if not _is_plain(stream.response):
                yield from stream
                return
            events, response = Events(), stream.response
            source = iter(response.stream) if _is_raw(response) else response.iter_bytes()
            while not events.is_done and (received := next(source, None)) is not None:
                yield from events.feed(received)
            if _will_end(response):
                with suppress(Exception):
                    next(source, None)

    async def a_send(self, body: Json) -> Any:
        if self._only_blocks:
            return await super().a_send(body)
        async with self._async_clients.lent() as client:
            return loads((await self._post(client, body)).content)

    def a_send_stream(self, body: Json) -> AsyncGenerator[Any, None]:
        return super().a_send_stream(body) if self._only_blocks else self._a_chunks(body)

    def explain(self, error: Exception) -> ProviderError | None:
        import httpx2

        if isinstance(error, self.sdk.APIStatusError) and error.status_code != 200:
            message = f"Error {error.status_code}: {error.body or 'no details'}"
            return self.failure(message, error.status_code, error.response.headers)
        if isinstance(error, self.sdk.APIConnectionError | httpx2.RequestError):
            return self.failure(f"The connection failed: {error.__cause__ or error!r}", None)
        if isinstance(error, self.sdk.APIError):
            return self.failure_in_body(error.body or str(error))
        return None

    def failure_in_body(self, error: Any) -> ProviderError:
        """An error that came after a 200, so that only its body tells what it is."""
        fields = error.get("error", error) if isinstance(error, dict) else None
        code, kind = (fields.get("code"), fields.get("type")) if isinstance(fields, dict) else (None, None)
        is_ours = re.search("invalid|authentication|permission|not_found", f"{code} {kind}")
        return self.failure(str(error), code if isinstance(code, int) else 400 if is_ours else 500)

    def __getstate__(self) -> Json:
        cached = ("sdk", "_async_clients", "_tls")
        return {name: value for name, value in super().__getstate__().items() if name not in cached}

    @property
    def _only_blocks(self) -> bool:
        return self._given[0] is not None and self._given[1] is None

    @cached_property
    def _async_clients(self) -> AsyncClients:
        if (given := self._given[1]) is None:
            return AsyncClients(partial(self.connect, True), owned=True)
        return AsyncClients(partial(self.adopt, given), owned=False)

    @cached_property
    def _tls(self) -> Any:
        """Reading the certificates takes as long as ten turns, so a model's clients share them."""
        import httpx2

        return httpx2.create_ssl_context()

    async def _a_chunks(self, body: Json) -> AsyncGenerator[Any, None]:
        async with (
            self._async_clients.lent() as client,
            await self._post(client, body, self.sdk.AsyncStream[object]) as stream,
        ):
            if not _is_plain(stream.response):
                async for event in stream:
                    yield event
                return
            events, response = Events(), stream.response
            pieces = aiter(response.stream) if _is_raw(response) else response.aiter_bytes()
            async with aclosing(pieces) as source:
                while not events.is_done and (received := await anext(source, None)) is not None:
                    for event in events.feed(received):
                        yield event
                if _will_end(response):
                    with suppress(Exception):
                        await anext(source, None)

    def _post(self, client: Any, body: Json, stream_cls: Any = None) -> Any:
        """The SDKs' own keywords, such as `extra_headers`, are options and no part of the body."""
        import httpx2

        body = dict(body)
        options = {option: body.pop(name) for name, option in _REQUEST_OPTIONS.items() if name in body}
        body |= body.pop("extra_body", None) or {}
        if self._given[0] is None:  # the SDK is slower to join the URL and to write the JSON
            url, data = str(client.base_url).rstrip("/") + self.path, dict[str, Any](content=to_json(body))
        else:  # a ready client, such as Azure's, may need to read both to route the request
            url, data = self.path, {"body": body}
        reading = {"stream": True, "stream_cls": stream_cls} if stream_cls else {}
        cast_to = object if stream_cls else httpx2.Response
        return client.post(url, cast_to=cast_to, options=self.request_options | options, **data, **reading)


def _will_end(response: Any) -> bool:
    """Whether one more read after `[DONE]` meets the end of the body, which keeps the connection in use."""
    return "transfer-encoding" in response.headers or "content-length" in response.headers


def _is_raw(response: Any) -> bool:
    """Whether a body can be read as it comes, past the two layers that would decode it."""
    return "content-encoding" not in response.headers and not response.is_stream_consumed


def _is_plain(response: Any) -> bool:
    """Whether a stream is server-sent events. Anthropic's client for Bedrock gets another kind."""
    return "amazon.eventstream" not in response.headers.get("content-type", "")
