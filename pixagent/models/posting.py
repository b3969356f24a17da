"""Requests through `client.post`, which the OpenAI and Anthropic SDKs both make public.

Their typed wrappers rebuild every message and reply as an object, which takes longer than the rest of
a stored turn.
"""

import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar

from pixagent.errors import ProviderError
from pixagent.messages import Json
from pixagent.models.wire import WireModel

_REQUEST_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


class PostingModel(WireModel):
    path: ClassVar[str]
    request_options: ClassVar[Json] = {}

    @abstractmethod
    def import_sdk(self) -> ModuleType: ...

    @cached_property
    def sdk(self) -> ModuleType:
        return self.import_sdk()

    def client_options(self) -> Json:
        timeout = self.sdk.Timeout(self.timeout, connect=10)
        return {"api_key": self.api_key(), "base_url": self.base_url, "timeout": timeout, "max_retries": 0}

    def adopt(self, client: Any) -> Any:
        return client.with_options(max_retries=0)

    def send(self, client: Any, body: Json) -> Any:
        return client.post(self.path, **self._arguments(body))

    def send_stream(self, client: Any, body: Json) -> Generator[Any, None, None]:
        stream_cls = self.sdk.Stream[object]
        with client.post(self.path, stream=True, stream_cls=stream_cls, **self._arguments(body)) as chunks:
            yield from chunks

    async def a_send(self, body: Json) -> Any:
        if (client := self.async_client()) is None:
            return await super().a_send(body)
        return await client.post(self.path, **self._arguments(body))

    def a_send_stream(self, body: Json) -> AsyncGenerator[Any, None]:
        client = self.async_client()
        return super().a_send_stream(body) if client is None else self._a_chunks(client, body)

    def explain(self, error: Exception) -> ProviderError | None:
        if isinstance(error, self.sdk.APIStatusError) and error.status_code != 200:
            message = f"Error {error.status_code}: {error.body or 'no details'}"
            return self.failure(message, error.status_code, error.response.headers)
        if isinstance(error, self.sdk.APIConnectionError):
            return self.failure(f"{error} {error.__cause__ or ''}".strip(), None)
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
        return {name: value for name, value in super().__getstate__().items() if name != "sdk"}

    async def _a_chunks(self, client: Any, body: Json) -> AsyncGenerator[Any, None]:
        stream_cls = self.sdk.AsyncStream[object]
        stream = await client.post(self.path, stream=True, stream_cls=stream_cls, **self._arguments(body))
        async with stream, aclosing(aiter(stream)) as chunks:
            async for chunk in chunks:
                yield chunk

    def _arguments(self, body: Json) -> Json:
        """Split the SDKs' own keywords, such as `extra_headers`, from the body."""
        body = dict(body)
        options = {option: body.pop(name) for name, option in _REQUEST_OPTIONS.items() if name in body}
        body |= body.pop("extra_body", None) or {}
        return {"cast_to": object, "body": body, "options": self.request_options | options}
