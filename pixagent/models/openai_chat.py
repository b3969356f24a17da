"""OpenAI's Chat Completions API, and the many servers that copy it."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pixagent.events import Delta, ReasoningEvent, TextEvent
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
)
from pixagent.models.openai_sdk import (
    OpenAIBase,
    content_of,
    file_name,
    function_of,
    output_format,
    result_text,
    usage_of,
)
from pixagent.models.posting import as_url, encoded, with_settings
from pixagent.models.repair import wire_name
from pixagent.models.wire import IMAGE_TYPES, StreamDecoder, parse_arguments
from pixagent.values import dumps

_STOP_REASONS: dict[str, StopReason] = {
    "stop": "stop",
    "tool_calls": "stop",
    "length": "length",
    "content_filter": "filtered",
}
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3"}


class OpenAIChatModel(OpenAIBase):
    """A model behind Chat Completions: OpenAI's, or any compatible server's by `base_url`."""

    provider = "openai-chat"
    path = "/chat/completions"
    media_limits = dict.fromkeys((*IMAGE_TYPES, *_AUDIO_FORMATS), 20_000_000) | {
        "application/pdf": 50_000_000
    }
    call_id_pattern = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def takes_url(self, media: Media) -> bool:
        return media.mime_type in IMAGE_TYPES and super().takes_url(media)

    def encode(self, request: Request, messages: list[Message], stream: bool) -> Json:
        system = (
            [{"role": "system", "content": request.system_prompt}] if request.system_prompt.strip() else []
        )
        body: Json = {
            "model": self.model_id,
            "messages": system + [m for said in messages for m in _wire(said)],
        }
        if request.tools:
            body["tools"] = [{"type": "function", "function": function_of(tool)} for tool in request.tools]
            if (choice := self._tool_choice(request)) != "auto":
                body["tool_choice"] = choice
        if request.output_schema:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": output_format(request.output_schema),
            }
        if request.max_tokens:
            body["max_tokens" if self.base_url else "max_completion_tokens"] = request.max_tokens
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return with_settings(body, request.model_kwargs)

    def decode(self, payload: Any, body: Json) -> Reply:
        if payload.get("error"):
            raise self.failure_in_body(payload["error"])
        choice = payload["choices"][0]
        message, reason = choice["message"], choice.get("finish_reason")
        parts, usage = tuple(_parts(message)), usage_of(payload.get("usage"), "prompt", "completion")
        if message.get("refusal"):
            return Reply(parts, "refusal", usage, message["refusal"])
        return Reply(parts, _STOP_REASONS.get(reason, "other"), usage, reason)

    def stream_decoder(self) -> StreamDecoder:
        return _Decoder()

    def _tool_choice(self, request: Request) -> str | Json:
        allowed = [{"type": "function", "function": {"name": wire_name(n)}} for n in request.allowed_tools]
        if len(allowed) == 1 and request.tool_choice == "required":
            return allowed[0]
        if allowed and request.tool_choice != "none" and not self.base_url:
            return {"type": "allowed_tools", "allowed_tools": {"mode": request.tool_choice, "tools": allowed}}
        return request.tool_choice


class OllamaModel(OpenAIChatModel):
    """A model served by Ollama, at `OLLAMA_HOST` or on this machine."""

    provider = "ollama"
    vendor = None

    def __init__(self, model_id: str, *, base_url: str | None = None, **options: Any) -> None:
        host = os.environ.get("OLLAMA_HOST") or "localhost:11434"
        default = f"{host.rstrip('/')}/v1" if "://" in host else f"http://{host}/v1"
        super().__init__(model_id, base_url=base_url or default, **options)


def _wire(message: Message) -> Iterator[Json]:
    if message.role == "assistant":
        yield _assistant(message)
        return
    for result in message.results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result_text(result)}
    if said := [part for part in message.parts if isinstance(part, Text | Media)]:
        yield {"role": "user", "content": content_of(said, _input)}


def _assistant(message: Message) -> Json:
    wire: Json = {"role": "assistant", "content": message.text or None}
    for part in message.parts:
        if isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": dumps(part.arguments)}
            wire.setdefault("tool_calls", []).append(
                {"id": part.id, "type": "function", "function": function}
            )
    return wire


def _input(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.mime_type in IMAGE_TYPES:
        return {"type": "image_url", "image_url": {"url": as_url(part)}}
    if audio_format := _AUDIO_FORMATS.get(part.mime_type):
        return {"type": "input_audio", "input_audio": {"data": encoded(part), "format": audio_format}}
    return {"type": "file", "file": {"filename": file_name(part), "file_data": as_url(part)}}


def _parts(message: Json) -> Iterator[Part]:
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        yield Reasoning(reasoning)
    if message.get("content"):
        yield Text(message["content"])
    for call in message.get("tool_calls") or ():
        function = call["function"]
        yield ToolCall(function["name"], parse_arguments(function.get("arguments")), call.get("id") or "")


class _Decoder(StreamDecoder):
    def __init__(self) -> None:
        self.texts: dict[str, list[str]] = {}
        self.calls: list[Json] = []
        self.open_calls: dict[int | None, Json] = {}
        self.finish_reason: str | None = None
        self.usage: Json | None = None

    def feed(self, chunk: Any) -> Iterator[Delta]:
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            for key, value in (choice.get("delta") or {}).items():
                if value and key == "tool_calls":
                    self._add_fragments(value)
                elif value and key in ("content", "refusal", "reasoning", "reasoning_content"):
                    self.texts.setdefault(key, []).append(value)
                    if key != "refusal":
                        yield TextEvent(value) if key == "content" else ReasoningEvent(value)

    def payload(self) -> Json | None:
        if self.finish_reason is None:
            return None
        message: Json = {key: "".join(pieces) for key, pieces in self.texts.items()}
        message["tool_calls"] = [
            {"id": call["id"], "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for call in self.calls
        ]
        return {"choices": [{"message": message, "finish_reason": self.finish_reason}], "usage": self.usage}

    def _add_fragments(self, fragments: Iterable[Json]) -> None:
        """Fragments join by index, but some servers give every call the same index and a new id."""
        for fragment in fragments:
            index, call_id, function = (
                fragment.get("index"),
                fragment.get("id"),
                fragment.get("function") or {},
            )
            call = self.open_calls.get(index)
            if call is None or (call_id and call["id"] and call_id != call["id"] and function.get("name")):
                call = self.open_calls[index] = {"id": None, "name": "", "arguments": []}
                self.calls.append(call)
            call["id"] = call["id"] or call_id
            call["name"] = call["name"] or function.get("name") or ""
            call["arguments"].append(function.get("arguments") or "")
