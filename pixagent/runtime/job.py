"""What a caller asked for, checked before anything is stored or sent."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from pixagent.errors import InvalidInput
from pixagent.media import Attachment, attach
from pixagent.messages import Json, Media, Message, Text
from pixagent.redaction import redacted
from pixagent.runtime.definition import Definition
from pixagent.runtime.output import Output, output_for
from pixagent.runtime.streams import Reader
from pixagent.runtime.toolset import NO_TOOLS, Toolset
from pixagent.store import contents, records
from pixagent.store.contents import Bodies, Content
from pixagent.store.leases import Address
from pixagent.store.turns import Draft
from pixagent.values import checked_id, checked_text, jsonable

if TYPE_CHECKING:
    from pixagent.runtime.turn import Turn

Mode: TypeAlias = Literal["chat", "tool_call", "run"]
ToolChoice: TypeAlias = Literal["auto", "required", "none", "required_first"] | Sequence[str]
Said: TypeAlias = Message | Mapping[str, Any]


class CallOptions(TypedDict, total=False):
    """The keywords of every call. The last four override the agent's settings for one turn.

    Attributes:
        conversation_id: The thread to continue or to start.
        user_id: Whose thread it is. Every turn of a thread must give the same.
        turn_id: Makes the call repeatable: the same id gives the stored answer, or resumes the turn.
        metadata: JSON to store on the turn.
        attachments: Paths, bytes, PIL images, URLs or `Media`.
        model_kwargs: Settings for the provider, merged over `chat_kwargs` or `tool_kwargs`.
    """

    conversation_id: str | None
    user_id: str | None
    turn_id: str | None
    metadata: Mapping[str, Any] | None
    attachments: Sequence[Attachment] | None
    system_prompt: str | None
    model_kwargs: Mapping[str, Any] | None
    max_tokens: int | None
    n_latest_messages: int | None


class RunOptions(CallOptions, total=False):
    """The keywords of `run` and `stream_invoke`.

    Attributes:
        tool_choice: "auto", "none", "required", "required_first", or the names of the only tools allowed.
        output_cls: The type of `result.output`.
        extra_tools: More tools, for this turn only.
        memory: Messages to show the model in place of the stored window.
    """

    tool_choice: ToolChoice | None
    output_cls: Any
    extra_tools: Sequence[Callable[..., Any]] | None
    memory: Sequence[Said] | None


@dataclass(slots=True)
class Job:
    definition: Definition
    mode: Mode
    message: str
    media: tuple[Media, ...]
    conversation_id: str
    user_id: str | None
    turn_id: str
    is_repeatable: bool
    metadata: Any
    prompt: Content | None
    model_kwargs: Json
    max_tokens: int | None
    n_latest: int | None
    tool_choice: ToolChoice
    output: Output | None
    extra_tools: Toolset
    memory: tuple[Message, ...] | None
    reader: Reader | None = None  # of the stream, if the call streams
    parent: "Turn | None" = None

    @property
    def address(self) -> Address:
        return Address(*self.definition.registration, self.conversation_id, self.user_id)

    @property
    def bounds(self) -> str | None:
        """What the window's stored cuts are kept under, if it is cut in blocks. An override makes none."""
        settings = self.definition.settings
        if self.memory is not None or self.n_latest != settings.n_latest_messages or self.n_latest == 0:
            return None
        if settings.compact:
            return "compact"
        return f"{settings.max_context_tokens} {self.n_latest}" if settings.max_context_tokens else None

    def streamed(self) -> Reader:
        """Have the turn emit events, and give the reader that its stream keeps up to date."""
        self.reader = Reader()
        return self.reader

    def is_wanted(self) -> bool:
        return self.reader is None or self.reader.is_present()

    def toolset(self, actor: Definition) -> Toolset:
        if self.mode == "chat":
            return NO_TOOLS
        extra = self.extra_tools.tools.values() if actor is self.definition else ()
        return actor.toolset.plus(extra)

    def draft(self) -> Draft:
        bodies: Bodies = {}
        options = {
            "run": self.mode != "chat",
            "tool_choice": self.tool_choice != "auto" and self.tool_choice,
            "output_cls": self.output and self.output.name,
            "extra_tools": list(self.extra_tools.tools),
            "memory": self.memory is not None and records.store_messages(self.memory, bodies),
            "prompt": self.prompt is not None,
        }
        columns = {
            "max_tokens": self.max_tokens,
            "n_latest": self.n_latest,
            "model_kwargs": redacted(self.model_kwargs) or None,
            "options": {name: value for name, value in options.items() if value} or None,
            "attachments": contents.refer_to(self.media, bodies) or None,
            "metadata": self.metadata,
        }
        if self.prompt:
            columns["prompt"] = self.prompt.into(bodies)
        n_latest = self.n_latest if self.memory is None else 0
        parent = self.parent.record.id if self.parent else None
        said = (self.turn_id, self.is_repeatable, self.message, self.media)
        return Draft(*said, n_latest, self.bounds, parent, columns, bodies)


def new_id() -> str:
    """Unique, and ordered by time so that an index of them grows at its end."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(7)}"


def job_for(
    definition: Definition,
    mode: Mode,
    message: object,
    options: Mapping[str, Any],
    image: Attachment | None = None,
) -> Job:
    known = (RunOptions if mode == "run" else CallOptions).__optional_keys__
    if unknown := options.keys() - known:
        raise TypeError(f"{mode}() takes no keyword {min(unknown)!r}. It takes: {', '.join(sorted(known))}.")
    given = {name: value for name, value in options.items() if value is not None}
    ids = {
        name: checked_id(name, given[name])
        for name in ("conversation_id", "user_id", "turn_id")
        if name in given
    }
    settings, turn_id = definition.settings, ids.get("turn_id") or new_id()
    job = Job(
        definition,
        mode,
        checked_text("The message", message),
        _media(definition, image, given.get("attachments", ())),
        ids.get("conversation_id") or (f"run-{turn_id}" if mode == "run" else "default"),
        ids.get("user_id"),
        turn_id,
        "turn_id" in ids,
        jsonable(given.get("metadata")),
        Content.of(checked_text("system_prompt", given["system_prompt"]))
        if "system_prompt" in given
        else None,
        {**(settings.chat_kwargs if mode == "chat" else settings.tool_kwargs), **_kwargs(given)},
        _number("max_tokens", given.get("max_tokens", settings.max_tokens), least=1),
        _number("n_latest_messages", options.get("n_latest_messages", settings.n_latest_messages), least=0),
        given.get("tool_choice", "auto"),
        output_for(given["output_cls"]) if "output_cls" in given else None,
        NO_TOOLS.plus(given.get("extra_tools", ())),
        tuple(map(message_from, given["memory"])) if "memory" in given else None,
    )
    if not job.media and (not job.message or job.message.isspace()):
        raise InvalidInput("The message is blank. Say something, or attach a file.")
    _check_tools(job)
    return job


def message_from(said: Said) -> Message:
    """A `Message`, or a dict with "role", "content" and perhaps "attachments", such as a memory row."""
    if isinstance(said, Message):
        said = {"role": said.role, "content": said.text, "attachments": said.media}
    if not isinstance(said, Mapping):
        raise InvalidInput(f"A message must be a dict with 'role' and 'content', not {type(said).__name__}.")
    role, content, attachments = said.get("role", ""), said.get("content"), said.get("attachments") or ()
    if role not in ("user", "assistant") or (attachments and role != "user"):
        raise InvalidInput(
            "A message's role must be 'user' or 'assistant', and only a user's can have attachments; "
            f"got {role!r}. Give a system message as system_prompt."
        )
    return Message(role, (Text(checked_text("A message's content", content)), *_attached(attachments)))


def _attached(attachments: Any) -> list[Media]:
    if not isinstance(attachments, list | tuple):
        raise InvalidInput("attachments must be a list. Write attachments=[...], even for one.")
    return list(map(attach, attachments))


def _media(definition: Definition, image: Attachment | None, attachments: Any) -> tuple[Media, ...]:
    media = (*([] if image is None else [attach(image, is_image=True)]), *_attached(attachments))
    for item in media:
        if objection := definition.model.objection_to(item):
            raise InvalidInput(f"{definition.model.name} cannot take {item.label}: {objection}.")
    return media


def _kwargs(given: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(kwargs := given.get("model_kwargs", {}), Mapping):
        raise InvalidInput(f"model_kwargs must be a dict, not {type(kwargs).__name__}.")
    return kwargs


def _number(name: str, value: object, least: int) -> int | None:
    if value is None or (type(value) is int and least <= value < 2**31):
        return value
    raise InvalidInput(f"{name} must be None or a whole number from {least} up, not {value!r}.")


def _check_tools(job: Job) -> None:
    definition, choice = job.definition, job.tool_choice
    toolset = job.toolset(definition)
    if not toolset.specs and (job.mode == "tool_call" or choice in ("required", "required_first")):
        fix = (
            "Agent.load(name, tools=[...])"
            if definition.absent_tools
            else "Agent(tools=[...]), or use chat()"
        )
        raise InvalidInput(f"The agent {definition.name!r} has no tools to call. Give it some with {fix}.")
    if choice in ("auto", "none", "required", "required_first"):
        return
    if not isinstance(choice, list | tuple) or not choice or not set(choice) <= toolset.tools.keys():
        raise InvalidInput(
            f"tool_choice cannot be {choice!r}. Use 'auto', 'none', 'required', 'required_first', or a list "
            f"of some of these names: {', '.join(toolset.tools) or 'none'}."
        )
