"""Google's generateContent API, on the Gemini API or on Vertex AI."""

import base64
import json
import os
import re
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any

from pydantic import ValidationError

from pixagent.errors import InvalidInput, PixagentError
from pixagent.events import Delta, ReasoningEvent, TextEvent
from pixagent.extras import needs
from pixagent.messages import (
    Json,
    Media,
    Message,
    Part,
    Reasoning,
    Reply,
    Request,
    StopReason,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from pixagent.models import schemas
from pixagent.models.repair import wire_name
from pixagent.models.wire import MOST_CONNECTIONS, PDF, StreamDecoder, WireModel, encoded, with_settings

_FILTERS = (
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_STOP_REASONS: dict[str, StopReason] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "paused",
    **dict.fromkeys(_FILTERS, "filtered"),
    **dict.fromkeys(("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL"), "malformed"),
}
_RESULT_TYPES = ("image/png", "image/jpeg", "image/webp", PDF)
_TYPES = (
    *(f"image/{name}" for name in ("png", "jpeg", "webp", "heic", "heif")),
    *(f"audio/{name}" for name in ("wav", "mpeg", "mp4", "aiff", "aac", "ogg", "flac", "webm")),
    *(f"video/{name}" for name in ("mp4", "mpeg", "quicktime", "webm", "x-msvideo", "x-flv", "3gpp")),
)
_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}
_STANDARD_BASE64 = str.maketrans("-_", "+/")  # in a stream, the SDK rewrites bytes in the URL-safe alphabet
# Google's stand-in for the signature of a call that another model made.
_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()


class GeminiModel(WireModel):
    """A Gemini model. For Vertex AI, set the SDK's variables or pass `client=genai.Client(vertexai=True)`."""

    provider = "gemini"
    vendor = "google"
    key_variable = "GEMINI_API_KEY"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    # Its limit of 100 MB a request counts base64.
    media_limits = dict.fromkeys(_TYPES, 75_000_000) | {PDF: 50_000_000}
    call_id_pattern = re.compile(r".+")
    refuses = frozenset({"tool_subset"})  # it takes a subset only together with forcing

    def connect(self, asynchronous: bool) -> Any:
        with needs("gemini"):
            import httpx2
            from google import genai
            from google.auth.exceptions import DefaultCredentialsError

        pool = {"limits": httpx2.Limits(max_connections=MOST_CONNECTIONS, max_keepalive_connections=100)}
        options = genai.types.HttpOptions(
            base_url=self.base_url,
            timeout=round(self.timeout * 1000),
            client_args=pool,
            async_client_args=pool,
        )
        try:
            return genai.Client(api_key=self.api_key(), http_options=options)
        except (ValueError, DefaultCredentialsError) as error:
            raise self.missing_key() from error

    def send(self, client: Any, body: Json) -> Any:
        return _payload(client.models.generate_content(**self._arguments(body, raw=True)))

    def send_stream(self, client: Any, body: Json) -> Generator[Any, None, None]:
        with closing(client.models.generate_content_stream(**self._arguments(body))) as chunks:
            yield from chunks

    async def a_send(self, body: Json) -> Any:
        return _payload(await self.client().aio.models.generate_content(**self._arguments(body, raw=True)))

    async def a_send_stream(self, body: Json) -> AsyncGenerator[Any, None]:
        stream = await self.client().aio.models.generate_content_stream(**self._arguments(body))
        async with aclosing(stream) as chunks:
            async for chunk in chunks:
                yield chunk

    def explain(self, error: Exception) -> PixagentError | None:
        from google.genai import errors

        if isinstance(error, errors.APIError):
            return self.failure(str(error), error.code, getattr(error.response, "headers", None))
        if isinstance(error, ValidationError) and error.title.endswith(("Config", "Parameters")):
            problem = error.errors()[0]
            return InvalidInput(f"{self.name} cannot take the setting {problem['loc'][0]}: {problem['msg']}.")
        # The SDK passes on the errors of whichever HTTP library it found.
        is_transport = type(error).__module__.startswith(("httpx", "httpcore", "aiohttp", "requests"))
        if is_transport or isinstance(error, OSError | errors.UnknownApiResponseError):
            return self.failure(f"{type(error).__name__}: {error}", None)
        return None

    @property
    def origin(self) -> str:
        """The Gemini API and Vertex AI refuse each other's signatures."""
        chosen = os.environ.get(
            "GOOGLE_GENAI_USE_ENTERPRISE", os.environ.get("GOOGLE_GENAI_USE_VERTEXAI", "")
        )
        is_vertex = getattr(self._given[0], "vertexai", chosen.lower() in ("true", "1"))
        return f"{super().origin} on Vertex AI" if is_vertex else super().origin

    def secret_variables(self) -> tuple[str, ...]:
        return ("GOOGLE_API_KEY", "GEMINI_API_KEY")

    def takes_url(self, media: Media) -> bool:
        return super().takes_url(media) or (media.url or "").startswith("gs://")

    def takes_in_result(self, media: Media) -> bool:
        return media.mime_type in _RESULT_TYPES and media.data is not None and "gemini-2" not in self.model_id

    def encode(self, request: Request, messages: list[Message], stream: bool) -> Json:
        """The SDK's config, and the contents in the API's own JSON."""
        config: Json = {"automatic_function_calling": {"disable": True}, "automatic_continuation": False}
        if token := _continuation(messages[-1]):
            config["continuation_token"], messages = token, messages[:-1]
        if request.system_prompt.strip():
            config["system_instruction"] = request.system_prompt
        if request.tools:
            config["tools"] = [{"function_declarations": list(map(_declaration, request.tools))}]
            config["tool_config"] = {"function_calling_config": _calling(request)}
        if request.output_schema:
            config["response_mime_type"] = "application/json"
            config["response_json_schema"] = schemas.for_gemini(request.output_schema)
        if request.max_tokens:
            config["max_output_tokens"] = request.max_tokens
        return {"contents": list(_contents(messages)), "config": with_settings(config, request.model_kwargs)}

    def decode(self, payload: Any) -> Reply:
        if error := payload.get("error"):
            raise self.failure(str(error), error.get("code"))
        usage = _usage(payload.get("usageMetadata"))
        if blocked := payload.get("promptFeedback", {}).get("blockReason"):
            return Reply((), "filtered", usage, blocked)
        candidate = payload["candidates"][0]
        parts = list(filter(None, map(_part, candidate.get("content", {}).get("parts", ()))))
        if token := candidate.get("continuationToken"):
            parts.append(Reasoning("", {"continuation": token}))
        reason = candidate["finishReason"]
        return Reply(tuple(parts), _STOP_REASONS.get(reason, "other"), usage, reason)

    def stream_decoder(self) -> StreamDecoder:
        return _Decoder()

    def _arguments(self, body: Json, raw: bool = False) -> Json:
        """The contents replace a stub by `extra_body`, since the SDK takes longer to convert a history
        than the rest of a stored turn takes."""
        options = dict(body["config"].get("http_options") or {})
        options["extra_body"] = {**(options.get("extra_body") or {}), "contents": body["contents"]}
        if self._given[0] is not None:
            options["retry_options"] = {"attempts": 1}
        config = body["config"] | {"http_options": options, "should_return_http_response": raw}
        return {"model": self.model_id, "contents": "-", "config": config}


def _payload(response: Any) -> Any:
    return json.loads(response.sdk_http_response.body)


def _continuation(message: Message) -> str | None:
    match message.parts[-1]:
        case Reasoning(_, {"continuation": str(token)}):
            return token
    return None


def _declaration(tool: ToolSpec) -> Json:
    schema = schemas.for_gemini(tool.parameters)
    return {"name": wire_name(tool.name), "description": tool.description, "parameters_json_schema": schema}


def _calling(request: Request) -> Json:
    if request.tool_choice == "required" and request.allowed_tools:
        return {"mode": "ANY", "allowed_function_names": list(map(wire_name, request.allowed_tools))}
    return {"mode": _MODES[request.tool_choice]}


def _contents(messages: list[Message]) -> Iterator[Json]:
    ids: dict[str, Json] = {}
    for message in messages:
        parts = [wire for part in message.parts if (wire := _wire(part, ids))]
        if first_call := next((part for part in parts if "functionCall" in part), None):
            first_call.setdefault("thoughtSignature", _UNSIGNED)
        yield {"role": "user" if message.role == "user" else "model", "parts": parts}


def _wire(part: Part, ids: dict[str, Json]) -> Json | None:
    """`ids` holds the id of each call that Gemini gave one, for its result to echo."""
    match part:
        case Text(text, opaque):
            return {"text": text, **(opaque or {})}
        case Reasoning(text, {"thoughtSignature": signature}):
            return {"text": text, "thought": True, "thoughtSignature": signature}
        case Media(mime_type, None, url):
            return {"fileData": {"mimeType": mime_type, "fileUri": url}}
        case Media(mime_type):
            return {"inlineData": {"mimeType": mime_type, "data": encoded(part)}}
        case ToolCall(name, arguments, call_id, opaque):
            signed = dict(opaque or {})
            ids[call_id] = {"id": signed.pop("id")} if "id" in signed else {}
            return {"functionCall": {"name": name, "args": arguments, **ids[call_id]}, **signed}
        case ToolResult(call_id, name, text, is_error, media):
            response = {"name": name, "response": {"error" if is_error else "output": text}, **ids[call_id]}
            carried = {"parts": [_wire(item, ids) for item in media]} if media else {}
            return {"functionResponse": response | carried}
    return None


def _part(part: Json) -> Part | None:
    signature = (part.get("thoughtSignature") or "").translate(_STANDARD_BASE64)
    opaque = {"thoughtSignature": signature} if signature else {}
    if call := part.get("functionCall"):
        opaque |= {"id": call["id"]} if call.get("id") else {}
        return ToolCall(call["name"], call.get("args") or {}, call.get("id", ""), opaque or None)
    if "text" in part:
        return (Reasoning if part.get("thought") else Text)(part["text"], opaque or None)
    return None


def _usage(usage: Json | None) -> Usage | None:
    if not usage:
        return None
    prompt, tool_use, candidates, thoughts, cached = (
        usage.get(f"{name}TokenCount", 0)
        for name in ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent")
    )
    return Usage(prompt + tool_use, candidates + thoughts, cached, 0, thoughts)


class _Decoder(StreamDecoder):
    """Each chunk is a partial response. A run of text is one part, which ends with its signature."""

    def __init__(self) -> None:
        self.parts: list[Json] = []
        self.candidate: Json = {}
        self.feedback: Json = {}
        self.usage: Json = {}

    def feed(self, chunk: Any) -> Iterator[Delta]:
        response = chunk.model_dump(
            mode="json", by_alias=True, exclude_none=True, exclude={"sdk_http_response"}
        )
        self.usage |= response.get("usageMetadata", {})
        self.feedback |= response.get("promptFeedback", {})
        for candidate in response.get("candidates", ()):
            if not candidate.get("index"):
                self.candidate |= candidate
                for part in candidate.get("content", {}).get("parts", ()):
                    yield from self._add(part)

    def payload(self) -> Json | None:
        if not (self.candidate.get("finishReason") or self.feedback.get("blockReason")):
            return None
        parts = [part | {"text": "".join(part["text"])} if "text" in part else part for part in self.parts]
        candidate = self.candidate | {"content": {"parts": parts}}
        return {"candidates": [candidate], "promptFeedback": self.feedback, "usageMetadata": self.usage}

    def _add(self, part: Json) -> Iterator[Delta]:
        if "text" not in part:
            self.parts.append(part)
            return
        text, last = part.pop("text"), self.parts[-1] if self.parts else {}
        if "text" not in last or "thoughtSignature" in last or last.get("thought") != part.get("thought"):
            self.parts.append(last := {"text": []})
        last["text"].append(text)
        last |= part
        yield ReasoningEvent(text) if part.get("thought") else TextEvent(text)
