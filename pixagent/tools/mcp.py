"""An MCP server's tools, as tools of ours."""

import asyncio
import base64
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self, Unpack

from pixagent.errors import InvalidInput, ToolError
from pixagent.messages import Json, Media
from pixagent.redaction import scrub
from pixagent.tools.mcp_connection import Connection, in_mcp_loop
from pixagent.tools.mcp_endpoint import Endpoint
from pixagent.tools.tool import Tool, ToolOptions

CALL_SECONDS = 300
MAX_PAGES = 1_000


class MCPClient:
    """An MCP server: a `url` for streamable HTTP, or a `command` to start and talk to over stdio.

    It connects on first use, and again after the server has died or `close` was called. One client serves
    sync and async code on any number of threads and event loops.

    Args:
        headers: Sent with each HTTP request.
        env: The command's environment, besides PATH, HOME and the like. It inherits nothing else.
        connect_timeout: Seconds that the server may take to start and to list its tools.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        connect_timeout: float = 60,
    ) -> None:
        self._endpoint = Endpoint.checked(url, headers, command, args, env, cwd)
        self._connection = Connection(self._endpoint, connect_timeout)

    def list_tools(
        self,
        only: Sequence[str] | None = None,
        *,
        prefix: str = "",
        pin: bool = False,
        **options: Unpack[ToolOptions],
    ) -> list[Tool[..., Any]]:
        """The tools that the server has now, for `Agent(tools=...)` or `extra_tools`.

        Args:
            only: The names of those to take. Defaults to all.
            prefix: Put before each name, to keep two servers' tools apart.
            pin: Make them part of the agent's schema, so that a change raises `SchemaConflict`.
            options: As for `@tool`, for each of them. `timeout` defaults to 300 seconds.
        """
        return self._tools(in_mcp_loop(self._listing()).result(), only, prefix, pin, options)

    async def a_list_tools(
        self,
        only: Sequence[str] | None = None,
        *,
        prefix: str = "",
        pin: bool = False,
        **options: Unpack[ToolOptions],
    ) -> list[Tool[..., Any]]:
        """`list_tools`, for async code."""
        listed = await asyncio.wrap_future(in_mcp_loop(self._listing()))
        return self._tools(listed, only, prefix, pin, options)

    def close(self) -> None:
        """Disconnect, and stop the server if this client started it."""
        in_mcp_loop(self._connection.close()).result()

    async def aclose(self) -> None:
        """`close`, for async code."""
        await asyncio.wrap_future(in_mcp_loop(self._connection.close()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"MCPClient({self._endpoint.label!r})"

    def _tools(
        self, listed: Json, only: Sequence[str] | None, prefix: str, pin: bool, options: ToolOptions
    ) -> list[Tool[..., Any]]:
        names = list(listed) if only is None else [only] if isinstance(only, str) else only
        if missing := [name for name in names if name not in listed]:
            raise InvalidInput(
                f"{self} has no tool {missing[0]!r}. Its tools: {', '.join(listed) or 'none'}."
            )
        options, tools = {"timeout": CALL_SECONDS, **options}, []
        for name in names:
            about, parameters = self._hidden([listed[name].description, listed[name].input_schema])
            made = Tool.from_schema(prefix + name, about, parameters, partial(self._call, name), **options)
            made.in_schema = pin
            tools.append(made)
        return tools

    async def _listing(self) -> Json:
        async def read(client: Any) -> Json:
            listed, cursor = dict[str, Any](), None
            async with asyncio.timeout(self._connection.timeout):
                for _ in range(MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    listed |= {tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        return listed
            raise ValueError(f"its list of tools has more than {MAX_PAGES:,} pages")

        return await self._connection.use(read)

    async def _call(self, name: str, /, **arguments: Any) -> Any:
        calling = self._connection.use(lambda client: client.call_tool(name, arguments))
        result = await asyncio.wrap_future(in_mcp_loop(calling))
        parts = list(map(_part, result.content))
        if result.is_error:
            said = "\n".join(part for part in parts if isinstance(part, str))
            raise ToolError(scrub(said, self._endpoint.given()) or "The tool failed.")
        return self._hidden(_value(parts, result.structured_content))

    def _hidden(self, value: Any) -> Any:
        """A server may quote the key that it was given."""
        match value:
            case str():
                return scrub(value, self._endpoint.secrets)
            case list():
                return list(map(self._hidden, value))
            case dict():
                return {self._hidden(key): self._hidden(item) for key, item in value.items()}
        return value


def _value(parts: list[str | Media], structured: Any) -> Any:
    """Structured content stands in for the text that repeats it. Servers wrap what is no object."""
    media = [part for part in parts if isinstance(part, Media)]
    if structured is None:
        return parts if media else "\n".join(map(str, parts))
    if isinstance(structured, dict) and list(structured) == ["result"]:
        structured = structured["result"]
    return [structured, *media] if media else structured


def _part(block: Any) -> str | Media:
    """A link is passed on as text, and never fetched."""
    item = block.resource if block.type == "resource" else block
    if data := getattr(item, "data", None) or getattr(item, "blob", None):
        return Media(item.mime_type or "application/octet-stream", base64.b64decode(data))
    text: str = item.text if hasattr(item, "text") else item.model_dump_json(exclude_none=True)
    return text
