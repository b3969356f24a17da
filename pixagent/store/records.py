"""What a turn did, as objects, and how each maps to its row.

The transcript that a model sees is worked out from these, whether the turn is running, resuming, being
explained or being remembered, so those four cannot disagree.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pixagent.messages import Json, Media, Message, Part, Reasoning, Text, ToolCall, ToolResult, Usage
from pixagent.store.contents import Bodies, Content, media_from, refer_to
from pixagent.store.transaction import Row
from pixagent.values import as_text, dumps

ToolStatus = Literal["new", "running", "awaiting_approval", "denied", "ok", "error", "unknown"]
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "cost_usd",
)


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(slots=True, eq=False)
class ToolRun:
    """A tool call and how it went. It has no row while "new", and is settled once it has a `result`."""

    model_call: int
    part: int
    call: ToolCall
    status: ToolStatus = "new"
    approved: bool | None = None
    attempt: int | None = None
    started_at: datetime = field(default_factory=now)
    duration_ms: float | None = None
    error: str | None = None
    output: Any = None
    result: ToolResult | None = None

    def settle(self, status: ToolStatus, text: str, media: tuple[Media, ...] = ()) -> None:
        self.status = status
        self.result = ToolResult(self.call.id, self.call.name, text, status != "ok", media)

    def take_outcome(self, other: Self) -> None:
        self.status, self.duration_ms, self.error = other.status, other.duration_ms, other.error
        self.output, self.result = other.output, other.result

    def outcome(self, bodies: Bodies) -> Json:
        result, told = self.result, None
        if result and (result.is_error or result.media or result.text != as_text(self.output)):
            told = {"text": result.text, "is_error": result.is_error, "media": refer_to(result.media, bodies)}
        return {
            "status": self.status,
            "duration_ms": self.duration_ms,
            "error": self.error,
            "told": told,
            "output": self.output,
        }

    def row(self, bodies: Bodies) -> Json:
        start = {"approved": self.approved, "attempt": self.attempt, "started_at": self.started_at}
        names = {
            "model_call": self.model_call,
            "part": self.part,
            "call_id": self.call.id,
            "name": self.call.name,
        }
        return names | start | self.outcome(bodies)

    def restore(self, row: Row, bodies: Bodies) -> None:
        self.status, self.attempt, self.started_at = row.status, row.attempt, row.started_at
        self.duration_ms, self.error, self.output = row.duration_ms, row.error, row.output
        self.approved = None if row.approved is None else bool(row.approved)
        if row.told:
            media = media_from(row.told["media"], bodies)
            self.result = ToolResult(
                self.call.id, self.call.name, row.told["text"], row.told["is_error"], media
            )
        elif row.status == "ok":
            self.settle("ok", as_text(row.output))


@dataclass(slots=True, eq=False)
class ModelCall:
    """One request. Only one without an `error` is part of the transcript.

    `notice` tells the model about rolled-back turns, and stays in history. `note` steers this turn only.
    """

    position: int
    step: int
    purpose: str
    actor: str | None
    model: str
    history_tip: int | None
    history_since: int | None
    options: Json
    notice: str | None = None
    note: str | None = None
    started_at: datetime = field(default_factory=now)
    latency_ms: float | None = None
    first_token_ms: float | None = None
    usage: Usage | None = None
    stop_reason: str | None = None
    error: str | None = None
    reply: Message = Message("assistant", ())  # noqa: RUF009
    runs: list[ToolRun] = field(default_factory=list)
    recalled: list[Json] | None = None

    def receive(self, reply: Message) -> None:
        self.reply = reply
        calls = [(index, part) for index, part in enumerate(reply.parts) if isinstance(part, ToolCall)]
        self.runs = [ToolRun(self.position, index, call) for index, call in calls]

    def preface(self, with_note: bool = True) -> Iterator[Message]:
        for text in (self.notice, with_note and self.note):
            if text:
                yield Message("user", (Text(text),))

    def exchange(self) -> Iterator[Message]:
        yield self.reply
        if results := tuple(run.result for run in self.runs if run.result):
            yield Message("user", results)

    @property
    def is_plain(self) -> bool:
        parts = self.reply.parts
        return not parts or (len(parts) == 1 and isinstance(parts[0], Text) and not parts[0].opaque)

    def row(self, answer: str | None = None) -> Json:
        text, plain = self.reply.text, self.is_plain
        return {
            "position": self.position,
            "step": self.step,
            "purpose": self.purpose,
            "actor": self.actor,
            "model": self.model,
            "started_at": self.started_at,
            "latency_ms": self.latency_ms,
            "first_token_ms": self.first_token_ms,
            **{name: getattr(self.usage, name, None) for name in _COUNTS},
            "stop_reason": self.stop_reason,
            "history_tip": self.history_tip,
            "history_since": self.history_since,
            "options": self.options or None,
            "recalled": self.recalled,
            "error": self.error,
            "notice": self.notice,
            "note": self.note,
            "origin": self.reply.origin,
            "parts": None if plain else [_part_to_json(part) for part in self.reply.parts],
            "text": None if text == answer else text,
        }

    @classmethod
    def from_row(cls, row: Row, answer: str | None) -> Self:
        usage = None if row.input_tokens is None else Usage(*(getattr(row, name) for name in _COUNTS))
        call = cls(
            *(row.position, row.step, row.purpose, row.actor, row.model, row.history_tip, row.history_since),
            *(row.options or {}, row.notice, row.note, row.started_at, row.latency_ms, row.first_token_ms),
            *(usage, row.stop_reason, row.error),
            recalled=row.recalled,
        )
        text = (answer or "") if row.text is None else row.text
        call.receive(Message("assistant", tuple(_parts_from_json(row.parts, text)), row.origin))
        return call


@dataclass(slots=True, eq=False)
class TurnRecord:
    """A turn's messages and calls. Appended history may lack one of the two texts."""

    id: int
    user_message: str | None
    media: tuple[Media, ...] = ()
    answer: str | None = None
    seq: int | None = None
    calls: list[ModelCall] = field(default_factory=list)

    @property
    def message_count(self) -> int:
        return (self.user_message is not None) + (self.answer is not None)

    def replies(self) -> list[ModelCall]:
        return [call for call in self.calls if call.error is None and call.purpose != "summary"]

    def transcript(self, upto: ModelCall) -> list[Message]:
        """The turn as the model sees it in one call. A summary sees none of it, as it may be rolled back."""
        if upto.purpose == "summary":
            return list(upto.preface())
        messages = self._opening()
        for call in self.replies():
            if call.position < upto.position:
                messages += (*call.preface(), *call.exchange())
        return [*messages, *upto.preface()]

    def remembered(self) -> list[Message]:
        """The turn as later turns see it: without its plans, drafts and notes."""
        messages, replies = self._opening(), self.replies()
        for call in replies:
            messages += call.preface(with_note=False)
            if call.runs:
                messages += call.exchange()
        if replies and not replies[-1].runs and replies[-1].reply.text == self.answer:
            messages.append(replies[-1].reply)
        elif self.answer is not None:
            messages.append(Message("assistant", (Text(self.answer),) if self.answer else ()))
        return messages

    @property
    def is_detailed(self) -> bool:
        return any(call.notice or not call.is_plain for call in self.replies())

    def _opening(self) -> list[Message]:
        return [] if self.user_message is None else [Message("user", (Text(self.user_message), *self.media))]


def store_messages(messages: Iterable[Message], bodies: Bodies) -> str:
    """Add messages of text and media to `bodies`, and give the digest to find them by."""
    listed = [{"role": m.role, "text": m.text, "media": refer_to(m.media, bodies)} for m in messages]
    return Content.of(dumps(listed)).into(bodies)


def stored_messages(digest: str, bodies: Bodies) -> tuple[Message, ...]:
    listed = json.loads(bodies[digest])
    return tuple(Message(m["role"], (Text(m["text"]), *media_from(m["media"], bodies))) for m in listed)


def _part_to_json(part: Part) -> Json:
    """A text part keeps only its length. The words are in the row's text, or are the turn's answer."""
    match part:
        case Text():
            fields: Json = {"type": "text", "length": len(part.text)}
        case Reasoning():
            fields = {"type": "reasoning", "text": part.text}
        case ToolCall():
            fields = {"type": "call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case _:
            raise TypeError(f"A reply cannot hold {type(part).__name__}.")
    return fields | {"opaque": part.opaque} if part.opaque else fields


def _parts_from_json(stored: list[Json] | None, text: str) -> Iterator[Part]:
    if stored is None and text:
        yield Text(text)
    for item in stored or ():
        if item["type"] == "text":
            yield Text(text[: item["length"]], item.get("opaque"))
            text = text[item["length"] :]
        elif item["type"] == "reasoning":
            yield Reasoning(item["text"], item.get("opaque"))
        else:
            yield ToolCall(item["name"], item["arguments"], item["id"], item.get("opaque"))
