"""An MCP server on the official SDK. It speaks stdio, or with `--port N` streamable HTTP on loopback."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08\x02\0\0\0\x90wS\xde"
server = MCPServer("shop", log_level="CRITICAL")


class Stock(BaseModel):
    name: str
    left: int


def note(line):
    with Path("calls.txt").open("a") as calls:
        calls.write(f"{line}\n")


@server.tool(name="stock.check")
def stock(name: str) -> Stock:
    """Count what is left."""
    return Stock(name=name, left=3)


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool(structured_output=False)
def photo():
    return ["The lamp.", Image(data=PNG, format="png")]


@server.tool()
def catalogue(size: int) -> str:
    return "x" * size


@server.tool()
def settings(context: Context, fail: bool = False) -> str:
    headers = getattr(context.request_context.request, "headers", {})
    given = [os.environ.get(name) for name in ("SHOP_API_KEY", "SHOP_REGION", "OPENAI_API_KEY")]
    text = " ".join(filter(None, [*given, headers.get("authorization"), headers.get("x-region")]))
    if fail:
        raise ToolError(f"Refused: {text}")
    return text


@server.tool()
async def hang() -> str:
    try:
        await asyncio.Event().wait()
    finally:
        note("cancelled")


@server.tool()
def die() -> str:
    note("die")
    os._exit(1)


if Path("upgraded").exists():
    server.add_tool(lambda: "new", name="added")


def guarded(app):
    async def guard(scope, receive, send):
        if scope["type"] != "http" or (b"authorization", b"Bearer dummy-shop-key") in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    return guard


if __name__ == "__main__" and "--port" in sys.argv:
    listener = socket.create_server(("127.0.0.1", int(sys.argv[-1])))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded(server.streamable_http_app()), log_level="critical")).run(
        [listener]
    )
elif __name__ == "__main__":
    server.run()
