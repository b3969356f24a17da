"""The lines of an exported conversation (docs/conversations.md), and the checks a file must pass.

Files outlive the code that wrote them, so a field may be added here, with a default, but never changed.
"""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import from_json

from pixagent.errors import InvalidInput, NotFound
from pixagent.messages import Json, ToolSpec
from pixagent.store.contents import Bodies, digest_of
from pixagent.values import MAX_ID_LENGTH, dumps

FORMAT = 1

Id: TypeAlias = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**31)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Attachment(_Part):
    mime_type: str
    digest: str | None = None
    url: str | None = None
    name: str | None = None

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        _require(self.digest or self.url, "it needs a digest or a url")
        return self


class Words(_Part):
    type: Literal["text"]
    length: Count
    opaque: Json | None = None


class Thought(_Part):
    type: Literal["reasoning"]
    text: str
    opaque: Json | None = None


class Call(_Part):
    type: Literal["call"]
    id: str
    name: str
    arguments: Json | str
    opaque: Json | None = None


class Told(_Part):
    text: str
    is_error: bool
    media: list[Attachment]


class ToolCall(_Part):
    """What became of the call at index `part` of a reply's parts."""

    part: Count
    status: Literal["awaiting_approval", "denied", "ok", "error", "unknown"]
    ran: bool
    approved: bool | None = None
    started_at: AwareDatetime
    duration_ms: float | None = None
    error: str | None = None
    told: Told | None = None
    output: Any = None


class Recalled(_Part):
    turn_id: Id
    role: Literal["user", "assistant"]


class Cut(_Part):
    """A bounded window starts after this turn, while the thread has `message_count` messages or more."""

    bounds: str
    message_count: Count
    created_at: AwareDatetime
    summary: str | None = None


class ModelCall(_Part):
    step: Count
    purpose: str
    actor: str | None = None
    model: str
    started_at: AwareDatetime
    latency_ms: float | None = None
    first_token_ms: float | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    cost_usd: float | None = None
    stop_reason: str | None = None
    history_turn_id: Id | None = None
    history_since: Count | None = None
    options: Json | None = None
    recalled: list[Recalled] | None = None
    error: str | None = None
    notice: str | None = None
    note: str | None = None
    origin: str | None = None
    parts: list[Annotated[Words | Thought | Call, Field(discriminator="type")]] | None = None
    text: str | None = None
    tool_calls: list[ToolCall] = []

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        asked = {index for index, part in enumerate(self.parts or ()) if isinstance(part, Call)}
        answered = [run.part for run in self.tool_calls]
        _require(len(asked.intersection(answered)) == len(answered), "each tool call needs a part of its own")
        counts = (self.input_tokens, self.output_tokens, self.cached_tokens)
        counts += (self.cache_write_tokens, self.reasoning_tokens)  # type: ignore[assignment]
        _require(counts.count(None) in (0, len(counts)), "it needs all five token counts or none")
        return self


class TurnLine(_Part):
    type: Literal["turn"] = "turn"
    turn_id: Id
    previous_turn_id: Id | None = None
    parent_turn_id: Id | None = None
    status: Literal["completed", "paused", "failed", "cancelled", "interrupted"]
    user_message: str | None = None
    answer: str | None = None
    attachments: list[Attachment] | None = None
    metadata: Any = None
    started_at: AwareDatetime
    finished_at: AwareDatetime | None = None
    duration_ms: float | None = None
    stop_reason: str | None = None
    error: str | None = None
    untold: bool = False
    config: str
    prompt: str | None = None
    max_tokens: Count | None = None
    n_latest: Count | None = None
    model_kwargs: Json | None = None
    options: Json | None = None
    contents: list[str] = []
    model_calls: list[ModelCall] = []
    cuts: list[Cut] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        is_an_answer = self.status == "completed" and self.answer is not None
        _require(self.user_message is not None or is_an_answer, "it needs a user_message")
        return self

    def digests(self) -> set[str]:
        """Every content that the turn needs."""
        media = [
            item
            for call in self.model_calls
            for run in call.tool_calls
            if run.told
            for item in run.told.media
        ]
        found = {self.prompt, *self.contents, *(item.digest for item in (*(self.attachments or ()), *media))}
        found.add((self.options or {}).get("memory"))
        for call in self.model_calls:
            found.update(map((call.options or {}).get, ("prompt", "memory", "summary", "tools", "output")))
        found.update(cut.summary for cut in self.cuts or ())
        return set(filter(None, found))


class ConversationLine(_Part):
    type: Literal["conversation"] = "conversation"
    format: Literal[1]
    agent: Id
    conversation_id: Id
    user_id: Id | None = None
    title: str | None = None
    metadata: Any = None
    system_prompt: str | None = None
    created_at: AwareDatetime
    active_at: AwareDatetime
    last_turn_id: Id | None = None


class ConfigLine(_Part):
    type: Literal["config"] = "config"
    id: str
    model: str
    system_prompt: str
    tools: list[Json]
    settings: Json

    @model_validator(mode="after")
    def _lists_tools(self) -> Self:
        _TOOLS.validate_python(self.tools)
        _require(all(len(tool) == 3 for tool in self.tools), "a tool has a name, description and parameters")
        return self


class ContentLine(_Part):
    type: Literal["content"] = "content"
    digest: str
    text: str | None = None
    base64: str | None = None

    @classmethod
    def of(cls, digest: str, body: str | bytes) -> Self:
        if isinstance(body, str):
            return cls(digest=digest, text=body)
        return cls(digest=digest, base64=base64.b64encode(body).decode())

    def body(self) -> str | bytes:
        """Contents are shared by digest, so one that is not what it claims would reach other threads."""
        body = base64.b64decode(self.base64 or "") if self.text is None else self.text
        _require(digest_of(body) == self.digest, "the content does not match its digest")
        return body


class EndLine(_Part):
    type: Literal["end"] = "end"
    turns: Count


Line: TypeAlias = ConversationLine | ConfigLine | ContentLine | TurnLine | EndLine
_LINE: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="type")])
_TOOLS = TypeAdapter(list[ToolSpec])


@dataclass
class Thread:
    """A conversation in a file. `remembered` are its completed turns, each after the one it follows."""

    labels: ConversationLine
    turns: dict[str, TurnLine] = field(default_factory=dict)
    remembered: list[TurnLine] = field(default_factory=list)


class Archive:
    """A whole file, checked. Its first thread was exported; any others are those of its sub-agents."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.threads: list[Thread] = []
        self.configs: dict[str, ConfigLine] = {}
        self.bodies: Bodies = {}
        self._numbers: dict[int, int] = {}
        self._has_ended = False
        number = 1
        for number, text in _lines_of(path):
            with self._blaming(number):
                line = _parse(text)
                self._numbers[id(line)] = number
                self._add(line)
        with self._blaming(number):
            _require(self._has_ended, "the file stops before its 'end' line, so it is empty or was cut short")
        for thread in self.threads:
            self._link(thread)

    def _add(self, line: Line) -> None:
        _require(not self._has_ended, "it comes after the 'end' line, and a file holds one export")
        _require(
            self.threads or line.type == "conversation", "the first line must be the 'conversation' line"
        )
        match line:
            case ConversationLine():
                self.threads.append(Thread(line))
            case ConfigLine():
                self.configs[line.id] = line
            case ContentLine():
                self.bodies[line.digest] = line.body()
            case TurnLine():
                _require(line.config in self.configs, f"no earlier line has the config {line.config!r}")
                for digest in line.digests():
                    _require(digest in self.bodies, f"no earlier line has the content {digest!r}")
                is_new = self.threads[-1].turns.setdefault(line.turn_id, line) is line
                _require(is_new, f"an earlier line has the turn {line.turn_id!r} too")
            case EndLine():
                found = sum(len(thread.turns) for thread in self.threads)
                _require(found == line.turns, f"it counts {line.turns} turns, but the file has {found}")
                self._has_ended = True

    def _link(self, thread: Thread) -> None:
        completed = {key: turn for key, turn in thread.turns.items() if turn.status == "completed"}
        links: list[tuple[Line, str | None]] = [(turn, turn.previous_turn_id) for turn in completed.values()]
        for line, key in (*links, (thread.labels, thread.labels.last_turn_id)):
            if key is not None and key not in completed:
                raise self._error(self._numbers[id(line)], f"the file has no completed turn {key!r}")
        graph = {key: filter(None, [turn.previous_turn_id]) for key, turn in completed.items()}
        try:
            thread.remembered = [completed[key] for key in TopologicalSorter(graph).static_order()]
        except CycleError as error:
            number = self._numbers[id(completed[error.args[1][0]])]
            raise self._error(number, "previous_turn_id leads back to this turn") from None

    @contextmanager
    def _blaming(self, number: int) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"][1:])) or "the line"
            raise self._error(number, f"{where}: {first['msg']}") from None
        except (ValueError, TypeError, RecursionError) as error:
            raise self._error(number, str(error)) from None

    def _error(self, number: int, problem: str) -> InvalidInput:
        return InvalidInput(
            f"Cannot import {self.path}, line {number}: {problem}. Nothing was changed. "
            "Mend that line, or export the conversation again."
        )


def encoded(line: Line) -> str:
    return dumps(line.model_dump(mode="json", exclude_none=True)) + "\n"


def _lines_of(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from ((number, text) for number, text in enumerate(file, 1) if not text.isspace())
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else InvalidInput
        raise kind(f"Cannot read {path}: {error.strerror}. Pass the path of an export.") from error


def _parse(text: str) -> Line:
    try:
        fields = json.loads(text.encode())
        strict = dumps(fields).encode()
        from_json(strict)  # as the store will, which reads no more than 200 levels of nesting
        _require(rb"\u0000" not in strict.replace(rb"\\", b""), "its text holds a NUL")
    except UnicodeEncodeError:
        raise ValueError("its text is not valid UTF-8; save the file in that encoding") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not one whole JSON object ({error.msg}, column {error.colno})") from None
    _require(isinstance(fields, dict), "it is not a JSON object")
    _require("role" not in fields, "it is a plain message, which is for append() and not for import_()")
    version = fields.get("format", FORMAT)
    _require(
        not isinstance(version, int) or version <= FORMAT, f"its format {version} needs a newer pixagent"
    )
    return _LINE.validate_python(fields)


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
