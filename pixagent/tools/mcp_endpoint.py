"""Where an MCP server is, how to reach it, and which of those settings are secrets."""

import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pixagent.errors import InvalidInput
from pixagent.extras import needs
from pixagent.redaction import public_url

MAX_EVENT_BYTES = 64 * 2**20
_SECRET_NAME = re.compile(
    r"(key|token|secret|password|pass|auth|authorization|credential|cookie|(^|[_-])pat)s?$", re.IGNORECASE
)


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: str | None
    headers: dict[str, str]
    command: list[str]
    env: dict[str, str]
    cwd: Path

    @classmethod
    def checked(cls, url: Any, headers: Any, command: Any, args: Any, env: Any, cwd: Any) -> Self:
        is_http = isinstance(url, str) and url.lower().startswith(("http://", "https://"))
        is_mixed = (url or headers) and (command or args or env or cwd)
        if is_mixed or not (is_http or command):
            raise InvalidInput("Give MCPClient an http(s) url and headers, or a command, args, env and cwd.")
        if isinstance(args, str):
            raise InvalidInput("args must be a list. Write args=[...], even for one.")
        headers = {name: value.strip() for name, value in _texts("headers", headers).items()}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise InvalidInput(f"headers[{name!r}] must be one line of ASCII.")
        with needs("mcp"):
            import mcp  # noqa: F401
        words = list(map(str, (command, *args))) if command else []
        return cls(url, headers, words, _texts("env", env), Path(cwd or ".").absolute())

    @property
    def label(self) -> str:
        """For errors. A key may stand in a command's arguments or in a URL's path, so both are left out."""
        return "/".join(public_url(self.url).split("/")[:3]) if self.url else Path(self.command[0]).name

    @cached_property
    def secrets(self) -> list[str]:
        """The values whose names say that they are secret, and the passwords in URLs."""
        named = [*self.headers.items(), *self.env.items(), *_options(self.command)]
        passwords = []
        for text in (self.url or "", *self.command, *self.env.values()):
            with suppress(ValueError):
                parts = urlsplit(text.partition("=")[2] if text.startswith("-") else text)
                named += parse_qsl(parts.query)
                passwords += [parts.password, unquote(parts.password)] if parts.password else []
        return [*passwords, *_forms(value for name, value in named if _SECRET_NAME.search(name))]

    def given(self) -> list[str]:
        """All that might be secret. Hiding so much would garble a result, but does an error no harm."""
        return [*self.secrets, *_forms(self.headers.values()), *self.env.values(), self.url or ""]

    @asynccontextmanager
    async def transport(self, on_response: Callable[[Any], Any]) -> AsyncIterator[Any]:
        """The SDK's pair of streams. `on_response` sees each HTTP response."""
        import httpx2
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        if self.url is None:
            command, *args = self.command
            parameters = StdioServerParameters(command=command, args=args, env=self.env, cwd=self.cwd)
            # A notebook's sys.stderr is no file that a process could write to.
            async with stdio_client(parameters, sys.__stderr__ or sys.stderr) as streams:
                yield streams
            return
        timeout = httpx2.Timeout(30, read=None, pool=None)  # a call is bounded by its tool's timeout
        hooks = {"response": [on_response]}
        async with (
            httpx2.AsyncClient(headers=self.headers, timeout=timeout, event_hooks=hooks) as http,
            streamable_http_client(
                self.url,
                http_client=http,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


def _texts(what: str, given: Mapping[str, Any] | None) -> dict[str, str]:
    for name, value in (given or {}).items():
        if not isinstance(value, str):
            raise InvalidInput(f"{what}[{name!r}] must be a str, not {type(value).__name__}.")
    return dict(given or {})


def _options(command: list[str]) -> Iterator[tuple[str, str]]:
    """Those written as `--name value`, `--name=value`, `NAME=value` or `Name: value`."""
    for word, following in pairwise([*command, ""]):
        name, *value = re.split(r"[=:] *", word, maxsplit=1)
        if value or word.startswith("-"):
            yield name, value[0] if value else following


def _forms(values: Iterable[str]) -> Iterator[str]:
    for value in values:
        yield from (value, value.rpartition(" ")[2])  # "Bearer KEY" may be quoted as just KEY
