"""OpenAI's Responses API."""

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
    as_url,
    content_of,
    file_name,
    function_of,
    output_format,
    result_text,
    usage_of,
)
from pixagent.models.repair import wire_name
from pixagent.models.wire import (
    IMAGE_TYPES,
    OFFICE_FORMATS,
    PDF,
    StreamDecoder,
    parse_arguments,
    with_settings,
)
from pixagent.values import dumps

_STOP_REASONS: dict[str, StopReason] = {
    "completed": "stop",
    "max_output_tokens": "length",
    "content_filter": "filtered",
}
_DOCUMENT_TYPES = (PDF, *OFFICE_FORMATS)
_LEAST_TOKEN_CAP = 16


class OpenAIModel(OpenAIBase):
    """An OpenAI model, through the Responses API. Nothing is stored on OpenAI's side."""

    provider = "openai"
    path = "/responses"
    media_limits = dict.fromkeys(IMAGE_TYPES, 20_000_000) | dict.fromkeys(_DOCUMENT_TYPES, 50_000_000)
    call_id_pattern = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def takes_in_result(self, media: Media) -> bool:
        return True

    def encode(self, request: Request, messages: list[Message], stream: bool) -> Json:
        items = [item for message in messages for item in _items(message)]
        body: Json = {"model": self.model_id, "input": items, "store": False}
        if request.system_prompt.strip():
            body["instructions"] = request.system_prompt
        if request.tools:
            body["tools"] = [{"type": "function", **function_of(t), "strict": False} for t in request.tools]
            if (choice := _tool_choice(request)) != "auto":
                body["tool_choice"] = choice
        if request.output_schema:
            body["text"] = {"format": {"type": "json_schema", **output_format(request.output_schema)}}
        if request.max_tokens:
            body["max_output_tokens"] = max(request.max_tokens, _LEAST_TOKEN_CAP)
        if stream:
            body["stream"] = True
        return with_settings(body, request.model_kwargs)

    def decode(self, payload: Any) -> Reply:
        if payload.get("error"):
            raise self.failure_in_body(payload["error"])
        output, status = payload["output"], payload["status"]
        # An item's id may go back only with the reasoning that led to it.
        linked = any(item.get("encrypted_content") for item in output)
        parts = tuple(part for item in output if (part := _part(item, linked)))
        usage = usage_of(payload.get("usage"), "input", "output")
        contents = [content for item in output if item["type"] == "message" for content in item["content"]]
        if refusal := "".join(content["refusal"] for content in contents if content["type"] == "refusal"):
            return Reply(parts, "refusal", usage, refusal)
        reason = (payload.get("incomplete_details") or {}).get("reason") or status
        return Reply(parts, _STOP_REASONS.get(reason, "other"), usage, reason)

    def stream_decoder(self) -> StreamDecoder:
        return _Decoder()


def _items(message: Message) -> Iterator[Json]:
    if message.role == "assistant":
        yield from filter(None, map(_assistant_item, message.parts))
        return
    for result in message.results:
        output = content_of([Text(result_text(result)), *result.media], _input)
        yield {"type": "function_call_output", "call_id": result.call_id, "output": output}
    if said := [part for part in message.parts if isinstance(part, Text | Media)]:
        yield {"role": "user", "content": content_of(said, _input)}


def _input(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.mime_type in IMAGE_TYPES:
        return {"type": "input_image", "image_url": as_url(part), "detail": "auto"}
    if part.data is None:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": file_name(part), "file_data": as_url(part)}


def _assistant_item(part: Part) -> Json | None:
    match part:
        case Reasoning(text, opaque) if opaque:
            summary = [{"type": "summary_text", "text": text}] if text else []
            return {"type": "reasoning", "summary": summary, **opaque}
        case Text(text, opaque) if opaque and "id" in opaque:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            return {
                "type": "message",
                "role": "assistant",
                "status": "completed",
                "content": content,
                **opaque,
            }
        case Text(text, opaque):
            return {"role": "assistant", "content": text, **(opaque or {})}
        case ToolCall(name, arguments, call_id, opaque):
            call = {"call_id": call_id, "name": name, "arguments": dumps(arguments)}
            return {"type": "function_call", **call, **(opaque or {})}
    return None


def _tool_choice(request: Request) -> str | Json:
    allowed = [{"type": "function", "name": wire_name(name)} for name in request.allowed_tools]
    if len(allowed) == 1 and request.tool_choice == "required":
        return allowed[0]
    if allowed and request.tool_choice != "none":
        return {"type": "allowed_tools", "mode": request.tool_choice, "tools": allowed}
    return request.tool_choice


def _part(item: Json, linked: bool) -> Part | None:
    kept = ("id", "encrypted_content", "phase") if linked else ("phase",)
    opaque = {key: item[key] for key in kept if item.get(key)} or None
    match item["type"]:
        case "message":
            return Text("".join(content.get("text", "") for content in item["content"]), opaque)
        case "function_call":
            arguments = parse_arguments(item["arguments"])
            return ToolCall(item["name"], arguments, item.get("call_id") or "", opaque)
        case "reasoning":
            text = "\n\n".join(summary["text"] for summary in item.get("summary") or ())
            return Reasoning(text, opaque if item.get("encrypted_content") else None)
    return None


class _Decoder(StreamDecoder):
    def __init__(self) -> None:
        self.items: list[Json] = []
        self.response: Json | None = None

    def feed(self, chunk: Any) -> Iterable[Delta]:
        match chunk.get("type"):
            case "response.output_text.delta":
                return (TextEvent(chunk["delta"]),)
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                return (ReasoningEvent(chunk["delta"]),)
            case "response.output_item.done":
                self.items.append(chunk["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.response = chunk["response"]
            case kind if kind == "error" or chunk.get("error"):
                self.response = {"error": chunk.get("error") or chunk}
        return ()

    def payload(self) -> Json | None:
        return self.response and {**self.response, "output": self.response.get("output") or self.items}
