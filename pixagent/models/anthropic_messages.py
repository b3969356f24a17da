"""Anthropic's Messages API."""

import re
from collections.abc import Iterable
from types import ModuleType
from typing import Any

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
    Usage,
)
from pixagent.models import claude, schemas
from pixagent.models.posting import PostingModel
from pixagent.models.repair import wire_name
from pixagent.models.wire import IMAGE_TYPES, PDF, StreamDecoder, encoded, parse_arguments, with_settings

_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "paused",
    "refusal": "refusal",
    "schema_enforcement_failed": "malformed",
}
_CACHE = {"type": "ephemeral"}


class AnthropicModel(PostingModel):
    """Claude, through Anthropic's Messages API."""

    provider = "anthropic"
    vendor = "anthropic"
    path = "/v1/messages"
    key_variable = "ANTHROPIC_API_KEY"
    url_variable = "ANTHROPIC_BASE_URL"
    headers_variable = "ANTHROPIC_CUSTOM_HEADERS"
    # Its limits of 10 MB an image and 32 MB a request count base64.
    media_limits = dict.fromkeys(IMAGE_TYPES, 7_500_000) | {PDF: 24_000_000}
    call_id_pattern = re.compile(r"[A-Za-z0-9_-]{1,64}")
    binds_reasoning = True

    def __init__(self, model_id: str, **options: Any) -> None:
        super().__init__(model_id, **options)
        self.refuses = claude.refused_by(model_id)

    def import_sdk(self) -> ModuleType:
        with needs("anthropic"):
            import anthropic
        return anthropic

    def key_header(self) -> dict[str, str]:
        return {"X-Api-Key": self.api_key() or ""}

    def connect(self, asynchronous: bool) -> Any:
        client_cls = self.sdk.AsyncAnthropic if asynchronous else self.sdk.Anthropic
        client = client_cls(**self.client_options(asynchronous), open_telemetry=False)
        if not (client.api_key or client.auth_token or client.credentials):
            raise self.missing_key()
        return client

    def takes_in_result(self, media: Media) -> bool:
        return True

    def takes_schema(self, schema: Json) -> bool:
        return schemas.for_claude(schema) is not None

    def encode(self, request: Request, messages: list[Message], stream: bool) -> Json:
        caches = self.cache and "cache_control" not in request.model_kwargs
        body: Json = {
            "model": self.model_id,
            "max_tokens": request.max_tokens or claude.DEFAULT_TOKEN_CAP,
            "messages": [
                {"role": m.role, "content": list(filter(None, map(_block, m.parts)))} for m in messages
            ],
        }
        if request.system_prompt.strip():
            mark = {"cache_control": _CACHE} if caches and claude.has_lasting_prompt(request) else {}
            body["system"] = [{"type": "text", "text": request.system_prompt, **mark}]
        if request.tools:
            body["tools"] = [
                {
                    "name": wire_name(tool.name),
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in request.tools
            ]
            body["tool_choice"] = _tool_choice(request)
        if request.output_schema:
            schema = schemas.for_claude(request.output_schema)
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if caches and request.reusable:
            body["cache_control"] = _CACHE
        if stream:
            body["stream"] = True
        return with_settings(body, request.model_kwargs)

    def decode(self, payload: Any) -> Reply:
        if payload.get("error"):
            raise self.failure_in_body(payload["error"])
        reason = payload["stop_reason"]
        detail = (payload.get("stop_details") or {}).get("explanation") or reason
        parts = tuple(map(_part, payload["content"]))
        return Reply(parts, _STOP_REASONS.get(reason, "other"), _usage(payload.get("usage")), detail)

    def stream_decoder(self) -> StreamDecoder:
        return _Decoder()


def _tool_choice(request: Request) -> Json:
    if request.tool_choice != "required":
        return {"type": request.tool_choice}
    if len(request.allowed_tools) == 1:
        return {"type": "tool", "name": wire_name(request.allowed_tools[0])}
    return {"type": "any"}


def _block(part: Part) -> Json | None:
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case Reasoning(text, {"signature": signature}):
            return {"type": "thinking", "thinking": text, "signature": signature}
        case Reasoning(_, {"block": dict(block)}):
            return block
        case Media(mime_type, _, url):
            inline = {"type": "base64", "media_type": mime_type, "data": encoded(part)}
            source = {"type": "url", "url": url} if part.data is None else inline
            return {"type": "document" if mime_type == PDF else "image", "source": source}
        case ToolCall(name, arguments, call_id):
            return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        case ToolResult(call_id, _, text, is_error, media):
            content = [_block(Text(text)), *map(_block, media)] if media else text
            return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}
    return None


def _part(block: Json) -> Part:
    match block["type"]:
        case "text":
            return Text(block["text"])
        case "tool_use":
            return ToolCall(block["name"], parse_arguments(block["input"]), block["id"])
        case "thinking":
            signature = block.get("signature")
            return Reasoning(block["thinking"], {"signature": signature} if signature else None)
    return Reasoning("", {"block": block})  # redacted thinking, or the work of one of Anthropic's own tools


def _usage(usage: Json | None) -> Usage | None:
    if not usage:
        return None
    fresh, read, written = (
        usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_read_", "cache_creation_")
    )
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    return Usage(fresh + read + written, usage.get("output_tokens") or 0, read, written, thinking)


class _Decoder(StreamDecoder):
    def __init__(self) -> None:
        self.message: Json = {"usage": {}}
        self.blocks: dict[int, Json] = {}
        self.pieces: dict[tuple[int, str], list[str]] = {}
        self.has_ended = False

    def feed(self, chunk: Any) -> Iterable[Delta]:
        match chunk.get("type"):
            case "content_block_delta":
                return self._extend(chunk["index"], chunk["delta"])
            case "content_block_start":
                self.blocks[chunk["index"]] = chunk["content_block"]
            case "message_start":
                self.message |= chunk["message"]
            case "message_delta":
                counts = {name: n for name, n in (chunk.get("usage") or {}).items() if n is not None}
                self.message |= chunk["delta"] | {"usage": self.message["usage"] | counts}
            case "message_stop":
                self.has_ended = True
            case "error":
                self.message["error"], self.has_ended = chunk["error"], True
        return ()

    def payload(self) -> Json | None:
        if not self.has_ended:
            return None
        for (index, key), pieces in self.pieces.items():
            if key == "partial_json":
                self.blocks[index]["input"] = parse_arguments("".join(pieces))
            else:
                self.blocks[index][key] = "".join(pieces)
        return self.message | {"content": list(self.blocks.values())}

    def _extend(self, index: int, delta: Json) -> Iterable[Delta]:
        for key in ("text", "thinking", "partial_json", "signature"):
            if piece := delta.get(key):
                self.pieces.setdefault((index, key), []).append(piece)
                if key in ("text", "thinking"):
                    return (TextEvent(piece) if key == "text" else ReasoningEvent(piece),)
        return ()
