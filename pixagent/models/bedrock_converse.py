"""Amazon Bedrock's Converse API."""

import base64
import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import Any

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
from pixagent.models import claude, schemas
from pixagent.models.repair import wire_name
from pixagent.models.wire import (
    IMAGE_TYPES,
    MOST_CONNECTIONS,
    OFFICE_FORMATS,
    PDF,
    StreamDecoder,
    WireModel,
    parse_arguments,
    with_settings,
)
from pixagent.redaction import REDACTED
from pixagent.values import dumps

_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filtered": "filtered",
    "guardrail_intervened": "filtered",
    "malformed_model_output": "malformed",
    "malformed_tool_use": "malformed",
}
_DOCUMENT_FORMATS = {PDF: "pdf", **OFFICE_FORMATS}
_RECORDING_FORMATS = {
    **{f"audio/{name}": name for name in ("wav", "flac", "ogg", "aac")},
    **{f"video/{name}": name for name in ("mp4", "webm", "mpeg")},
    "audio/mpeg": "mp3",
    "video/quicktime": "mov",
    "video/x-matroska": "mkv",
}
_INFERENCE_SETTINGS = {"temperature": "temperature", "top_p": "topP", "stop_sequences": "stopSequences"}
_CACHE_POINT = {"cachePoint": {"type": "default"}}


class BedrockModel(WireModel):
    """A model on Amazon Bedrock. Without `api_key`, credentials come from boto3's usual chain.

    Args:
        region: Defaults to `AWS_REGION`, then to boto3's own setting.
    """

    provider = "bedrock"
    vendor = "aws"
    url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    media_limits = dict.fromkeys(IMAGE_TYPES, 3_750_000) | dict.fromkeys(_DOCUMENT_FORMATS, 4_500_000)
    call_id_pattern = re.compile(r"[A-Za-z0-9_-]{1,64}")
    binds_reasoning = True  # an ARN need not show that it is Claude

    def __init__(self, model_id: str, *, region: str | None = None, **options: Any) -> None:
        super().__init__(model_id, **options)
        self.region = region
        self.is_claude = "claude" in model_id
        self.is_nova = "amazon.nova" in model_id
        self.refuses = claude.refused_by(model_id)
        if not self.is_claude or "fable" in model_id:
            self.refuses |= {"output_schema"}
        if self.is_nova:
            self.media_limits = self.media_limits | dict.fromkeys(_RECORDING_FORMATS, 18_750_000)
        elif not self.is_claude:
            self.refuses |= {"forced_tools"}

    def connect(self, asynchronous: bool) -> Any:
        with needs("bedrock"):
            import boto3  # type: ignore[import-untyped, unused-ignore]
            import botocore.config  # type: ignore[import-untyped, unused-ignore]

        session = boto3.Session(region_name=self.region or os.environ.get("AWS_REGION"))
        if session.region_name is None:
            raise InvalidInput(
                f"{self.name} has no region. Set AWS_REGION, or pass BedrockModel(region=...)."
            )
        options: Json = {
            "read_timeout": self.timeout,
            "connect_timeout": 10,
            "max_pool_connections": MOST_CONNECTIONS,
        }
        if self._api_key:  # boto3 itself reads a key only from the environment
            bearer = {"Authorization": f"Bearer {self._api_key}"}
            session.events.register(
                "before-send.bedrock-runtime", lambda request, **_: request.headers.update(bearer)
            )
            options["signature_version"] = botocore.UNSIGNED
        config = botocore.config.Config(
            **options, retries={"total_max_attempts": 1}, parameter_validation=False
        )
        return session.client("bedrock-runtime", endpoint_url=self.base_url, config=config)

    def send(self, client: Any, body: Json) -> Any:
        return self._call(client.converse, body)

    def send_stream(self, client: Any, body: Json) -> Generator[Any, None, None]:
        with closing(self._call(client.converse_stream, body)["stream"]) as events:
            yield from events

    def explain(self, error: Exception) -> PixagentError | None:
        from botocore import eventstream, exceptions
        from urllib3.exceptions import HTTPError

        if isinstance(error, exceptions.ClientError):
            # A refused signature is quoted with the request's headers.
            error.args = (re.sub(r"(?<=x-amz-security-token:)\S+", REDACTED, str(error)),)
            metadata, code = error.response.get("ResponseMetadata", {}), error.response["Error"].get("Code")
            status = metadata.get("HTTPStatusCode") or (400 if code == "validationException" else 500)
            return self.failure(str(error), status, metadata.get("HTTPHeaders"))
        broken = (exceptions.ConnectionError, exceptions.HTTPClientError, eventstream.ParserError, HTTPError)
        if isinstance(error, broken):
            return self.failure(str(error), None)
        if isinstance(error, exceptions.NoCredentialsError):
            return InvalidInput(
                f"{self.name} has no AWS credentials. Run `aws configure`, or set AWS_BEARER_TOKEN_BEDROCK."
            )
        return InvalidInput(f"{self.name}: {error}") if isinstance(error, exceptions.BotoCoreError) else None

    def secret_variables(self) -> tuple[str, ...]:
        return ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

    def own_settings(self) -> Json:
        return {"region": self.region}

    def narrowed(self, request: Request) -> Request:
        """Converse has no way to say "none" but to offer no tools."""
        return replace(request, tools=()) if request.tool_choice == "none" else request

    def takes_tool_history(self, request: Request) -> bool:
        return bool(request.tools)

    def takes_url(self, media: Media) -> bool:
        return self.is_nova and (media.url or "").startswith("s3://")

    def takes_in_result(self, media: Media) -> bool:
        return self.is_claude or (self.is_nova and media.mime_type in IMAGE_TYPES)

    def takes_beside_results(self, part: Part) -> bool:
        is_document = isinstance(part, Media) and part.mime_type in _DOCUMENT_FORMATS
        return (self.is_claude or self.is_nova) and not is_document

    def takes_schema(self, schema: Json) -> bool:
        return schemas.for_claude(schema) is not None

    def encode(self, request: Request, messages: list[Message], stream: bool) -> Json:
        numbers = count(1)
        wire: list[Json] = [{"role": m.role, "content": _content(m, numbers)} for m in messages]
        body: Json = {"modelId": self.model_id, "messages": wire}
        if self.cache and self.is_claude and request.reusable:
            wire[-1]["content"].append(_CACHE_POINT)
        if request.system_prompt.strip():
            caches = self.cache and (self.is_claude or self.is_nova) and claude.has_lasting_prompt(request)
            body["system"] = [{"text": request.system_prompt}, *([_CACHE_POINT] if caches else ())]
        if request.tools:
            body["toolConfig"] = {"tools": list(map(_tool, request.tools)), **_tool_choice(request)}
        if request.output_schema:
            schema = {"name": "output", "schema": dumps(schemas.for_claude(request.output_schema))}
            body["outputConfig"] = {
                "textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}
            }
        settings = dict(request.model_kwargs)
        inference = {
            wired: settings.pop(name) for name, wired in _INFERENCE_SETTINGS.items() if name in settings
        }
        if cap := request.max_tokens or (self.is_claude and claude.DEFAULT_TOKEN_CAP):
            inference["maxTokens"] = cap
        return with_settings(body | {"inferenceConfig": inference} if inference else body, settings)

    def decode(self, payload: Any) -> Reply:
        parts, reason = map(_part, payload["output"]["message"]["content"]), payload["stopReason"]
        usage = _usage(payload.get("usage"))
        return Reply(tuple(filter(None, parts)), _STOP_REASONS.get(reason, "other"), usage, reason)

    def stream_decoder(self) -> StreamDecoder:
        return _Decoder()

    def _call(self, operation: Any, body: Json) -> Any:
        try:
            return operation(**body)
        except KeyError as error:  # how botocore meets an unknown name when it does not validate first
            raise InvalidInput(
                f"{self.name} has no setting {error}. A model's own go in additionalModelRequestFields."
            ) from error


def _tool(tool: ToolSpec) -> Json:
    described = {"description": tool.description} if tool.description else {}
    return {"toolSpec": {"name": wire_name(tool.name), **described, "inputSchema": {"json": tool.parameters}}}


def _tool_choice(request: Request) -> Json:
    if request.tool_choice != "required":
        return {}
    if len(request.allowed_tools) == 1:
        return {"toolChoice": {"tool": {"name": wire_name(request.allowed_tools[0])}}}
    return {"toolChoice": {"any": {}}}


def _content(message: Message, numbers: Iterator[int]) -> list[Json]:
    blocks = [block for part in message.parts if (block := _block(part, numbers))]
    if any("document" in block for block in blocks) and not message.text:
        blocks.append({"text": "(The document is attached.)"})
    return blocks


def _block(part: Part, numbers: Iterator[int]) -> Json | None:
    match part:
        case Text(text):
            return {"text": text}
        case Reasoning(text, {"signature": signature}):
            return {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}
        case Reasoning(_, {"redacted": redacted}):
            return {"reasoningContent": {"redactedContent": base64.b64decode(redacted)}}
        case Media():
            return _media(part, numbers)
        case ToolCall(name, arguments, call_id):
            return {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}
        case ToolResult(call_id, _, text, is_error, media):
            # Only some models take `status`, and all can read.
            content = [{"text": f"Error: {text}" if is_error else text}, *(_media(m, numbers) for m in media)]
            return {"toolResult": {"toolUseId": call_id, "content": content}}
    return None


def _media(media: Media, numbers: Iterator[int]) -> Json:
    source = {"s3Location": {"uri": media.url}} if media.data is None else {"bytes": media.data}
    kind, _, subtype = media.mime_type.partition("/")
    if kind != "application":
        return {kind: {"format": _RECORDING_FORMATS.get(media.mime_type, subtype), "source": source}}
    words = re.findall(r"[A-Za-z0-9-]+", (media.name or "document")[:150])
    name = " ".join([*words, f"({next(numbers)})"])  # unique in the request, and of few characters
    return {"document": {"format": _DOCUMENT_FORMATS[media.mime_type], "name": name, "source": source}}


def _part(block: Json) -> Part | None:
    match block:
        case {"text": text}:
            return Text(text)
        case {"toolUse": call} if call.get("type") != "server_tool_use":
            return ToolCall(call["name"], parse_arguments(call.get("input")), call["toolUseId"])
        case {"reasoningContent": {"redactedContent": redacted}}:
            return Reasoning("", {"redacted": base64.b64encode(redacted).decode()})
        case {"reasoningContent": {"reasoningText": thought}}:
            signature = thought.get("signature")
            return Reasoning(thought.get("text", ""), {"signature": signature} if signature else None)
    return None


def _usage(usage: Json | None) -> Usage | None:
    if not usage:
        return None
    read, written = usage.get("cacheReadInputTokens", 0), usage.get("cacheWriteInputTokens", 0)
    return Usage(usage["inputTokens"] + read + written, usage["outputTokens"], read, written)


class _Decoder(StreamDecoder):
    def __init__(self) -> None:
        self.calls: dict[int, Json] = {}
        self.pieces: dict[int, dict[str, list[Any]]] = {}
        self.ending: Json = {}

    def feed(self, chunk: Any) -> Iterable[Delta]:
        match chunk:
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}:
                return self._extend(self.pieces.setdefault(index, {}), delta)
            case {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": call}}}:
                self.calls[index] = call
                self.pieces.setdefault(index, {})
            case {"messageStop": ending} | {"metadata": ending}:
                self.ending |= ending
        return ()

    def payload(self) -> Json | None:
        if "stopReason" not in self.ending:
            return None
        return self.ending | {"output": {"message": {"content": list(map(self._whole, self.pieces))}}}

    def _extend(self, pieces: dict[str, list[Any]], delta: Json) -> Iterator[Delta]:
        if "text" in delta:
            pieces.setdefault("answer", []).append(delta["text"])
            yield TextEvent(delta["text"])
        for key, piece in (delta.get("toolUse") or delta.get("reasoningContent") or {}).items():
            pieces.setdefault(key, []).append(piece)
            if key == "text":
                yield ReasoningEvent(piece)

    def _whole(self, index: int) -> Json:
        if redacted := self.pieces[index].get("redactedContent"):
            return {"reasoningContent": {"redactedContent": b"".join(redacted)}}
        fields = {key: "".join(pieces) for key, pieces in self.pieces[index].items()}
        if index in self.calls:
            return {"toolUse": self.calls[index] | fields}
        return (
            {"text": fields["answer"]}
            if "answer" in fields
            else {"reasoningContent": {"reasoningText": fields}}
        )
