"""A stand-in for a provider on a loopback port. It plays a script, and rejects what the provider would."""

import json
import os
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "dummy-key-0123456789"


@dataclass
class Say:
    """A reply. `calls` are (name, arguments); `stop` is "stop", "length", "refusal" or "filtered", or
    else "malformed" or "paused" where the API has such a reason. Counts mean what `Usage`'s do.

    In a stream, `ending` may be "cut" (closed cleanly with no end marker), "error" (an error event) or
    "broken" (the socket drops), each after the text.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    stop: str = "stop"
    input_tokens: int = 100
    cached_tokens: int = 40
    output_tokens: int = 20
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    ending: str = "whole"


@dataclass
class Fail(Exception):
    """An HTTP error."""

    status: int
    message: str = "It failed."
    code: str | None = None
    headers: dict = field(default_factory=lambda: {"retry-after": "0"})


@dataclass
class Raw:
    """A 200 with exactly this body."""

    body: bytes
    content_type: str = "application/json"


def require(condition, message):
    if not condition:
        raise Fail(400, message, "invalid_request")


def schemas_in(schema):
    """A JSON Schema, and every schema inside it."""
    yield schema
    named = [child for key in ("properties", "$defs") for child in schema.get(key, {}).values()]
    listed = [child for key in ("anyOf", "oneOf", "allOf") for child in schema.get(key, ())]
    for child in filter(None, [*named, *listed, schema.get("items")]):
        yield from schemas_in(child)


def sse(data, event=None):
    line = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
    return (f"event: {event}\n{line}" if event else line).encode()


def pieces(text, size=4):
    return [text[start : start + size] for start in range(0, len(text), size)]


class StandIn:
    """A line of `script` is a str, a Say, a Fail, a Raw, or a function of the body that gives one.
    Once the script is empty, every request is answered with the line `otherwise`."""

    otherwise = "OK"
    stream_type = "text/event-stream"

    def __init__(self):
        self.script = deque()
        self.bodies = []
        self.headers = []
        self.paths = []
        self.rejections = []

    def model(self, **options):
        """Our adapter, pointed at this server."""
        raise NotImplementedError

    def environment(self):
        """The variables that point the SDK itself at this server."""
        raise NotImplementedError

    def as_provider(self):
        """The model's name, with the SDK pointed here as if this were the provider. The fixture undoes it."""
        os.environ.update(self.environment())
        return self.model().name

    def check(self, path, headers, body):
        """Raise Fail for a request that the real service would refuse."""
        raise NotImplementedError

    def reply(self, say, body):
        raise NotImplementedError

    def stream(self, say, body):
        """The reply as frames of bytes."""
        raise NotImplementedError

    def error(self, fail):
        raise NotImplementedError

    def texts(self, body):
        """The (role, text) of each message that has text, without the system prompt."""
        raise NotImplementedError

    def wants_stream(self, path, body):
        return body.get("stream")

    def play(self, *lines):
        self.script.extend(lines)
        return self

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def respond(self, path, headers, body):
        self.bodies.append(body)
        self.headers.append(headers)
        self.paths.append(path)
        try:
            self.check(path, headers, body)
        except Fail as fail:
            self.rejections.append(fail.message)
            return fail
        line = self.script.popleft() if self.script else self.otherwise
        line = line(body) if callable(line) else line
        return Say(line) if isinstance(line, str) else line


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        stand_in = self.server.stand_in
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        line = stand_in.respond(self.path, headers, body)
        if isinstance(line, Fail):
            self._send(line.status, json.dumps(stand_in.error(line)).encode(), line.headers)
        elif isinstance(line, Raw):
            self._send(200, line.body, {"content-type": line.content_type})
        elif stand_in.wants_stream(self.path, body):
            self._stream(stand_in.stream(line, body), stand_in.stream_type, line.ending == "broken")
        else:
            self._send(200, json.dumps(stand_in.reply(line, body)).encode(), {})

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in ({"content-type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status, data, headers):
        self._start(status, headers | {"content-length": str(len(data))})
        self.wfile.write(data)

    def _stream(self, frames, content_type, breaks):
        self._start(200, {"content-type": content_type, "transfer-encoding": "chunked"})
        for frame in frames:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))
        self.close_connection = breaks
        if not breaks:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
