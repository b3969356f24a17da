"""A model that takes no time, in a process of its own. The start of a URL's path says how it behaves."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from benchmarks import ROOT, dialects

# Some clients pace themselves by these.
_HEADERS = "".join(
    f"x-ratelimit-{name}-{unit}: {value}\r\n"
    for unit in ("requests", "tokens")
    for name, value in (("limit", 10**9), ("remaining", 10**9 - 1), ("reset", "1ms"))
)


@dataclass(frozen=True)
class Server:
    port: int

    def url(self, delay_ms: int = 0, tool_rounds: int = 1, chunks: int = 0) -> str:
        """A base URL. A request that offers tools gets `tool_rounds` calls before its answer."""
        return f"http://127.0.0.1:{self.port}/{delay_ms}/{tool_rounds}/{chunks}"

    def heard(self) -> tuple[int, Any]:
        """How many requests came since this was last asked, and the body of the latest."""
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("POST", "/heard")
        count, body = json.load(connection.getresponse())
        connection.close()
        return count, body


@contextmanager
def serving() -> Iterator[Server]:
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Server(int(process.stdout.readline()))
        finally:
            process.terminate()


class _Connection(asyncio.Protocol):
    """Just enough HTTP/1.1. A web framework would take longer than the clients that are measured."""

    count, latest = 0, None

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.received = transport, bytearray()

    def data_received(self, data: bytes) -> None:
        self.received += data
        if (end := self.received.find(b"\r\n\r\n")) < 0:
            return
        head = self.received[:end].decode()
        length = int(head.lower().partition("content-length:")[2].split()[0])
        if len(self.received) >= end + 4 + length:
            body, self.received = self.received[end + 4 :], bytearray()
            self.answer(head.split()[1], body)

    def answer(self, path: str, data: bytearray) -> None:
        if path == "/heard":
            self.transport.write(_whole([_Connection.count, _Connection.latest]))
            _Connection.count = 0
            return
        _Connection.count += 1
        _Connection.latest = body = json.loads(data)
        delay_ms, tool_rounds, chunks = map(int, path.split("/")[1:4])
        if body.get("stream"):
            response = _streamed(dialects.chat_stream(body, chunks))
        else:
            response = _whole(dialects.reply(path, body, tool_rounds))
        if delay_ms:
            asyncio.get_running_loop().call_later(delay_ms / 1000, self.transport.write, response)
        else:
            self.transport.write(response)


def _whole(payload: Any) -> bytes:
    data = json.dumps(payload)
    return _response("application/json", f"content-length: {len(data)}", data)


def _streamed(events: list[str]) -> bytes:
    """Each event is an HTTP chunk of its own, as it is from a provider."""
    frames = "".join(f"{len(event) + 8:x}\r\ndata: {event}\n\n\r\n" for event in events)
    return _response("text/event-stream", "transfer-encoding: chunked", f"{frames}0\r\n\r\n")


def _response(content_type: str, framing: str, data: str) -> bytes:
    return f"HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\n{_HEADERS}{framing}\r\n\r\n{data}".encode()


async def _serve() -> None:
    server = await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # until the parent is gone


if __name__ == "__main__":
    asyncio.run(_serve())
