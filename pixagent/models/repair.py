"""The one place that makes a stored history valid for the model about to read it.

The result depends on nothing but the request and the target, so an unchanged history gives an
unchanged prefix, which prompt caches and reasoning signatures both need.
"""

import hashlib
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

from pixagent.media import is_text
from pixagent.messages import Media, Message, Part, Reasoning, Request, Text, ToolCall, ToolResult
from pixagent.values import as_text, clean

_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Target(Protocol):
    """What repair must know about a model."""

    call_id_pattern: re.Pattern[str]

    @property
    def origin(self) -> str: ...
    def objection_to(self, media: Media) -> str | None: ...
    def takes_in_result(self, media: Media) -> bool: ...
    def takes_beside_results(self, part: Part) -> bool: ...
    def takes_tool_history(self, request: Request) -> bool: ...


def wire_name(name: str) -> str:
    """A tool's name as every provider accepts it."""
    if _TOOL_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'^(?=[^A-Za-z_])|[^A-Za-z0-9_-]', '_', name)[:54]}_{_short_hash(name)}"


def repair(request: Request, target: Target) -> list[Message]:
    """The request's messages with no blank text, foreign reasoning, unfit id or unreadable media, and
    with roles that alternate. The loop has already answered every call, in order."""
    fitter, messages = _Fitter(request, target), list[Message]()
    for message in request.messages:
        message = fitter.fit(message)
        if messages and messages[-1].role == message.role:
            messages[-1] = _joined(messages[-1], message)
        elif message.parts and (messages or message.role == "user"):
            messages.append(message)
    if messages and messages[-1].role == "assistant" and not messages[-1].origin:  # another model paused
        messages.append(Message("user", (Text("Go on from where you stopped."),)))
    if not fitter.ids:
        return messages
    return [piece for message in messages for piece in _with_results_apart(message, target)]


def without(request: Request, refused: Collection[str], attached: Collection[Media]) -> Request:
    """A request without what a provider has refused of its history: "old_reasoning", or "old_media", which
    is all but the media `attached` to this turn."""

    def bare(part: Part) -> Part:
        if isinstance(part, ToolResult) and part.media:
            return replace(
                part, text="\n".join([part.text, *(_marker(m).text for m in part.media)]), media=()
            )
        return _marker(part) if isinstance(part, Media) and not (is_text(part) or part in attached) else part

    messages = request.messages
    if "old_reasoning" in refused:
        messages = tuple(replace(message, origin=None) for message in messages)
    if "old_media" in refused:
        messages = tuple(replace(message, parts=tuple(map(bare, message.parts))) for message in messages)
    return replace(request, messages=messages)


def _marker(media: Media) -> Text:
    return Text(f"[An attachment that this model cannot read: {media.label}]")


def _with_results_apart(message: Message, target: Target) -> list[Message]:
    if isinstance(message.parts[0], ToolResult) and not isinstance(message.parts[-1], ToolResult):
        results = tuple(message.results)
        if not all(map(target.takes_beside_results, rest := message.parts[len(results) :])):
            return [Message("user", results), Message("assistant", (Text("Noted."),)), Message("user", rest)]
    return [message]


def _joined(first: Message, second: Message) -> Message:
    return Message(first.role, first.parts + second.parts, first.origin or second.origin)


class _Fitter:
    def __init__(self, request: Request, target: Target) -> None:
        self.target = target
        self.keeps_tools = target.takes_tool_history(request)
        self.ids: dict[str, str] = {}
        self.used_ids: set[str] = set()

    def fit(self, message: Message) -> Message:
        match message.parts:
            case (Text(text, None),) if text and not text.isspace():
                return message
        # Opaque data describes the whole reply, so it cannot go back once a call has become text.
        own = message.origin == self.target.origin and (self.keeps_tools or not message.calls)
        parts: list[Part] = []
        displaced: list[Part] = []
        for part in message.parts:
            match part:
                case Text() if part.text.strip():
                    parts.append(part if own else Text(part.text))
                case Reasoning() if own and part.opaque:
                    parts.append(part)
                case Media():
                    parts.append(self.media(part))
                case ToolCall():
                    parts.append(self.call(part, own))
                case ToolResult():
                    parts.append(self.result(part, displaced))
        if all(isinstance(part, Reasoning) for part in parts):
            parts = []
        return Message(message.role, (*parts, *displaced), message.origin if own else None)

    def media(self, media: Media) -> Media | Text:
        if is_text(media):
            text = clean((media.data or b"").decode("utf-8-sig", "replace"))
            return Text(f"[Attachment: {media.label}]\n{text}")
        return media if self.target.objection_to(media) is None else _marker(media)

    def call(self, call: ToolCall, own: bool) -> ToolCall | Text:
        if not self.keeps_tools:
            return Text(f"[Called the tool {call.name} with {as_text(call.arguments)}]")
        call_id = call.id
        while call_id in self.used_ids or not self.target.call_id_pattern.fullmatch(call_id):
            call_id = _short_hash(f"{call_id} {len(self.used_ids)}")
        self.ids[call.id] = call_id
        self.used_ids.add(call_id)
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        fields = (wire_name(call.name), arguments, call_id, call.opaque if own else None)
        return call if fields == (call.name, call.arguments, call.id, call.opaque) else ToolCall(*fields)

    def result(self, result: ToolResult, displaced: list[Part]) -> ToolResult | Text:
        """Media that a result cannot carry is displaced to follow all the results."""
        carried = []
        for item in map(self.media, result.media):
            if self.keeps_tools and isinstance(item, Media) and self.target.takes_in_result(item):
                carried.append(item)
            else:
                displaced.append(item)
        text = result.text if result.text.strip() else "(no output)"
        if not self.keeps_tools:
            return Text(f"[The tool {result.name} {'failed' if result.is_error else 'returned'}: {text}]")
        call_id, name = self.ids[result.call_id], wire_name(result.name)
        return ToolResult(call_id, name, text, result.is_error, tuple(carried))


def _short_hash(text: str) -> str:
    """Nine alphanumerics, which every provider takes as a call id."""
    return hashlib.sha256(text.encode()).hexdigest()[:9]
