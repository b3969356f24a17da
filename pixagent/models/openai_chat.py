"""OpenAI's Chat Completions API, and the many servers that copy it."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias, get_args

from pixagent.errors import InvalidInput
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
from pixagent.models.sse import DONE
from pixagent.models.wire import IMAGE_TYPES, PDF, StreamDecoder, encoded, parse_arguments, with_settings
from pixagent.values import as_text, dumps

Dialect: TypeAlias = Literal["openai", "compatible", "deepseek", "mistral"]

_STOP_REASONS: dict[str, StopReason] = {
    "stop": "stop",
    "tool_calls": "stop",
    "length": "length",
    "model_length": "length",
    "content_filter": "filtered",
}
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3"}
_REASONING_FIELDS = ("reasoning_content", "reasoning")


class OpenAIChatModel(OpenAIBase):
    """A model behind Chat Completions: OpenAI's, or any compatible server's by `base_url`.

    Args:
        dialect: Whose rules the server follows. By default its URL and the model's name tell.
        requires_finish_reason: False accepts a reply without one. A stream must then end with `[DONE]`.
    """

    provider = "openai-chat"
    path = "/chat/completions"
    media_limits = dict.fromkeys((*IMAGE_TYPES, *_AUDIO_FORMATS), 20_000_000) | {PDF: 50_000_000}
    call_id_pattern = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def __init__(
        self,
        model_id: str,
        *,
        dialect: Dialect | None = None,
        requires_finish_reason: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(model_id, **options)
        if dialect not in (None, *get_args(Dialect)):
            raise InvalidInput(f"dialect must be one of {', '.join(get_args(Dialect))}, not {dialect!r}.")
        self.dialect = dialect or self._usual_dialect()
        self.requires_finish_reason = requires_finish_reason
        if self.dialect != "openai":  # these hold the whole reply to a schema, which leaves no way to call
            self.refuses = frozenset({"tool_subset", "output_schema_with_tools"})
        if self.dialect == "deepseek":
            self.refuses |= {"forced_tools", "output_schema"}
        if self.dialect == "mistral":
            self.call_id_pattern = re.compile(r"[A-Za-z0-9]{9}")

    def own_settings(self) -> Json:
        return {
            "dialect": None if self.dialect == self._usual_dialect() else self.dialect,
            "requires_finish_reason": None if self.requires_finish_reason else False,
        }

    def takes_url(self, media: Media) -> bool:
        return media.mime_type in IMAGE_TYPES and super().takes_url(media)

    def takes_beside_results(self, part: Part) -> bool:
        return self.dialect != "mistral"

    def encode(self, request: Request, messages: list[Message], stream: bool) -> Json:
        prompt, body = request.system_prompt, dict[str, Any](model=self.model_id)
        if request.tools:
            body["tools"] = [{"type": "function", "function": function_of(tool)} for tool in request.tools]
            if (choice := self._tool_choice(request)) != "auto":
                body["tool_choice"] = choice
        if schema := request.output_schema:
            named = (
                output_format(schema) if self.dialect == "openai" else {"name": "output", "schema": schema}
            )
            body["response_format"] = {"type": "json_schema", "json_schema": named}
            if self.dialect != "openai":  # the server constrains decoding, but may not show the model why
                prompt = f"{prompt}\n\nReply with JSON that fits this schema: {dumps(schema)}"
        if request.max_tokens:
            body["max_completion_tokens" if self.dialect == "openai" else "max_tokens"] = request.max_tokens
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        system = [{"role": "system", "content": prompt}] if prompt.strip() else []
        body["messages"] = system + [wire for message in messages for wire in self._wire(message)]
        return with_settings(body, request.model_kwargs)

    def decode(self, payload: Any) -> Reply:
        if error := payload.get("error") or payload["choices"][0].get("error"):
            raise self.failure_in_body(error)
        message, reason = payload["choices"][0]["message"], payload["choices"][0].get("finish_reason")
        parts, usage = tuple(_parts(message)), usage_of(payload.get("usage"), "prompt", "completion")
        if message.get("refusal"):
            return Reply(parts, "refusal", usage, message["refusal"])
        if not reason and self.requires_finish_reason:
            return Reply(
                parts, "other", usage, "no finish reason; to allow that, pass requires_finish_reason=False"
            )
        return Reply(parts, _STOP_REASONS.get(reason or "stop", "other"), usage, reason)

    def stream_decoder(self) -> StreamDecoder:
        return _Decoder(self.requires_finish_reason)

    def _usual_dialect(self) -> Dialect:
        endpoint = self.endpoint or ""
        if "api.deepseek.com" in endpoint:
            return "deepseek"
        if re.search(r"(mi|mini|magi|dev|code)stral|(mi|pi)xtral", f"{endpoint} {self.model_id}".lower()):
            return "mistral"
        is_azure = ".openai.azure.com" in endpoint or "Azure" in type(self._given[0]).__name__
        return "compatible" if self.is_third_party and not is_azure else "openai"

    def _tool_choice(self, request: Request) -> str | Json:
        allowed = [{"type": "function", "function": {"name": wire_name(n)}} for n in request.allowed_tools]
        if len(allowed) == 1 and request.tool_choice == "required":
            return allowed[0]
        if allowed and request.tool_choice != "none" and self.dialect == "openai":
            return {"type": "allowed_tools", "allowed_tools": {"mode": request.tool_choice, "tools": allowed}}
        return request.tool_choice

    def _wire(self, message: Message) -> Iterator[Json]:
        match message.parts:
            case (Text(text),):
                yield {"role": message.role, "content": text}
            case _ if message.role == "assistant":
                owed = {"reasoning_content": ""} if self.dialect == "deepseek" and message.calls else {}
                yield owed | _assistant(message)
            case parts:
                for result in message.results:
                    yield {"role": "tool", "tool_call_id": result.call_id, "content": result_text(result)}
                if said := [part for part in parts if isinstance(part, Text | Media)]:
                    yield {"role": "user", "content": content_of(said, _input)}


class OllamaModel(OpenAIChatModel):
    """A model served by Ollama, at `OLLAMA_HOST` or on this machine."""

    provider = "ollama"
    media_limits = dict.fromkeys(("image/png", "image/jpeg", "image/webp"), 20_000_000)

    def __init__(self, model_id: str, *, base_url: str | None = None, **options: Any) -> None:
        host = (base_url or os.environ.get("OLLAMA_HOST") or "localhost").rstrip("/").removesuffix("/v1")
        if "://" not in host:
            host = f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:11434"
        options.setdefault("requires_finish_reason", False)
        super().__init__(model_id, base_url=f"{host}/v1", **options)
        self._is_at_default = base_url is None
        self.refuses |= {"forced_tools"}

    def own_settings(self) -> Json:
        own = super().own_settings() | {"requires_finish_reason": self.requires_finish_reason or None}
        return own | {"base_url": None} if self._is_at_default else own

    def takes_url(self, media: Media) -> bool:
        return False


def _assistant(message: Message) -> Json:
    wire: Json = {"role": "assistant", "content": message.text or None}
    for part in message.parts:
        match part:
            case Reasoning(text, {"field": field}):
                wire[field] = text
            case Reasoning(_, {"details": details}):
                wire["reasoning_details"] = details
            case ToolCall(name, arguments, call_id, opaque):
                function = {"name": name, "arguments": dumps(arguments)}
                call = {"id": call_id, "type": "function", "function": function, **(opaque or {})}
                wire.setdefault("tool_calls", []).append(call)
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
    """Servers that show their reasoning want it back with the calls that it led to."""
    message = _flattened(message)
    field, calls = next(filter(message.get, _REASONING_FIELDS), None), message.get("tool_calls") or ()
    if details := message.get("reasoning_details"):
        yield Reasoning(message[field] if field else "", {"details": details})
    elif field or message.get("thinking"):
        yield Reasoning(message[field or "thinking"], {"field": field} if field and calls else None)
    if message.get("content"):
        yield Text(message["content"])
    for call in calls:
        name, arguments = call["function"]["name"], parse_arguments(call["function"].get("arguments"))
        opaque = {"extra_content": call["extra_content"]} if call.get("extra_content") else None
        yield ToolCall(name, arguments, call.get("id") or "", opaque)


def _flattened(message: Json) -> Json:
    """Mistral's reasoning models send their content as a list of text and thinking chunks."""
    if not isinstance(chunks := message.get("content"), list):
        return message
    thinking = "".join(inner.get("text", "") for chunk in chunks for inner in chunk.get("thinking", ()))
    return message | {"thinking": thinking, "content": "".join(chunk.get("text", "") for chunk in chunks)}


class _Decoder(StreamDecoder):
    def __init__(self, requires_finish_reason: bool) -> None:
        self.requires_finish_reason = requires_finish_reason
        self.texts: dict[str, list[str]] = {"content": []}
        self.details: list[Json] = []
        self.calls: list[Json] = []
        self.open_calls: dict[int | None, Json] = {}
        self.finish_reason: str | None = None
        self.usage: Json | None = None
        self.error: Any = None

    def feed(self, chunk: Any) -> Iterable[Delta]:
        if chunk is DONE and not self.requires_finish_reason:
            self.finish_reason = self.finish_reason or "stop"
        self.usage = chunk.get("usage") or self.usage
        self.error = chunk.get("error") or self.error
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self.finish_reason = choice.get("finish_reason") or self.finish_reason
                delta = choice.get("delta") or {}
                if len(delta) == 1 and type(piece := delta.get("content")) is str:  # as most chunks are
                    self.texts["content"].append(piece)
                    return (TextEvent(piece),)
                return self._extend(_flattened(delta))
        return ()

    def payload(self) -> Json | None:
        if self.error or not self.finish_reason:
            return {"error": self.error} if self.error else None
        message: Json = {key: "".join(pieces) for key, pieces in self.texts.items()}
        message["reasoning_details"] = self.details
        message["tool_calls"] = [
            call | {"function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for call in self.calls
        ]
        return {"choices": [{"message": message, "finish_reason": self.finish_reason}], "usage": self.usage}

    def _extend(self, delta: Json) -> Iterator[Delta]:
        for key in ("reasoning_content", "reasoning", "thinking"):  # some send the same under two names
            if piece := delta.get(key):
                self.texts.setdefault(key, []).append(piece)
                yield ReasoningEvent(piece)
                break
        if piece := delta.get("content"):
            self.texts["content"].append(piece)
            yield TextEvent(piece)
        if piece := delta.get("refusal"):
            self.texts.setdefault("refusal", []).append(piece)
        for fragment in delta.get("reasoning_details") or ():
            self._add_detail(fragment)
        for fragment in delta.get("tool_calls") or ():
            self._add_call(fragment, fragment.get("function") or {})

    def _add_detail(self, fragment: Json) -> None:
        last = self.details[-1] if self.details else {}
        if "data" in fragment or any(last.get(key) != fragment.get(key) for key in ("type", "index")):
            self.details.append(last := {})
        for key, value in fragment.items():
            if value is not None:
                last[key] = last.get(key, "") + value if key in ("text", "summary", "signature") else value

    def _add_call(self, fragment: Json, function: Json) -> None:
        """Fragments join by index, but some servers give every call the same one."""
        index, call_id, name = fragment.get("index"), fragment.get("id"), function.get("name")
        call, arguments = self.open_calls.get(index), as_text(function.get("arguments") or "")
        if call is None or (name and _is_another(call, call_id, arguments)):
            call = self.open_calls[index] = {"id": None, "name": "", "extra_content": None, "arguments": []}
            self.calls.append(call)
        for key, value in (("id", call_id), ("name", name), ("extra_content", fragment.get("extra_content"))):
            call[key] = call[key] or value or ""
        call["arguments"].append(arguments)


def _is_another(call: Json, call_id: str | None, arguments: str) -> bool:
    """Whether a fragment that names a tool starts a new call. Some servers repeat the name on every one."""
    if call_id and call["id"]:
        return bool(call_id != call["id"])
    so_far = "".join(call["arguments"]) if arguments.startswith("{") else ""
    return bool(so_far) and isinstance(parse_arguments(so_far), dict)
