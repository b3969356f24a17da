"""Builds a request, and builds it again from the few facts that are logged about it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pixagent.errors import ProviderError
from pixagent.messages import Json, Request
from pixagent.models.base import Feature, Model
from pixagent.models.repair import without
from pixagent.redaction import redacted
from pixagent.runtime.output import Output
from pixagent.runtime.turn import Turn
from pixagent.runtime.window import Window
from pixagent.store import contents, history, memory
from pixagent.store.contents import Content
from pixagent.store.records import ModelCall, TurnRecord, stored_messages
from pixagent.store.transaction import Transaction

_ABOUT_FORCING = re.compile(r"tool.?choice|forc\w+ tool|function.?calling.?config", re.IGNORECASE)
_ABOUT_OUTPUT = re.compile(
    r"response.?(format|mime|schema)|json.?schema|output.?(config|format)|text\.format|structured output",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Question:
    """What is asked of the model, beyond the conversation."""

    purpose: Literal["answer", "plan", "review", "summary"]
    tool_choice: Literal["auto", "required", "none"] = "auto"
    allowed_tools: Sequence[str] = ()
    output: Output | None = None


def prepare(turn: Turn, question: Question, model: Model) -> tuple[ModelCall, Request]:
    """The next request and its log entry. What the model would refuse is asked for in words instead."""
    tools, notes, refused = turn.toolset.specs, list(turn.notes), turn.refused | model.refuses
    choice, output, window = question.tool_choice if tools else "auto", question.output, turn.window
    if choice == "required" and "forced_tools" in refused:
        choice = "auto"
        notes.append(f"Reply by calling a tool: {', '.join(question.allowed_tools or turn.toolset.tools)}.")
    elif "tool_subset" in refused and len(question.allowed_tools) > (choice == "required"):
        notes.append(f"Call no tool but: {', '.join(question.allowed_tools)}.")
    if output and ("output_schema" in refused or (tools and "output_schema_with_tools" in refused)):
        notes.append(
            f"Give your final reply as nothing but JSON that fits this schema: {output.content.text}"
        )
        output = None

    # One provider's settings mean nothing to another, and may hold its keys.
    model_kwargs = turn.model_kwargs if model.service == turn.actor.model.service else {}
    facts = {
        "prompt": turn.keep(turn.prompt),
        "memory": turn.memory,
        "summary": window.summary and turn.keep(window.summary),
        "tools": tools and turn.keep(turn.toolset.content),
        "tool_choice": choice != "auto" and choice,
        "allowed_tools": list(question.allowed_tools),
        "output": output and turn.keep(output.content),
        "max_tokens": turn.max_tokens,
        "model_kwargs": redacted(model_kwargs),
        "reusable": bool(tools) or _window_will_grow(turn),
    }
    call = ModelCall(
        position=len(turn.record.calls),
        step=turn.step,
        purpose=question.purpose,
        actor=None if turn.actor is turn.job.definition else turn.actor.name,
        model=model.name,
        history_tip=window.tip,
        history_since=window.since,
        options={name: value for name, value in facts.items() if value},
        notice=turn.notice,
        note="\n\n".join(notes) or None,
        recalled=[{"turn_id": hit.turn_id, "role": hit.role} for hit in window.recalled] or None,
    )
    request = Request(
        turn.prompt.text,
        (*window.messages, *turn.record.transcript(call)),
        tools,
        choice,
        tuple(question.allowed_tools),
        output.schema if output else None,
        turn.max_tokens,
        model_kwargs,
        bool(facts["reusable"]),
    )
    return call, request


def rebuild(tx: Transaction, record: TurnRecord, call: ModelCall) -> Request:
    """The request that `prepare` made for a logged call, with its secrets hidden."""
    facts: Json = call.options
    bodies = contents.held_by(tx, record.id) | contents.load(tx, [facts["prompt"], facts.get("tools")])
    given = stored_messages(facts["memory"], bodies) if "memory" in facts else None
    window = Window(
        history.window(tx, call.history_tip, call.history_since),
        given,
        Content(bodies[facts["summary"]], facts["summary"]) if "summary" in facts else None,
        memory.recalled_by(tx, record.id, call.recalled) if call.recalled else (),
    )
    request = Request(
        bodies[facts["prompt"]],
        (*window.messages, *record.transcript(call)),
        contents.tools_from(bodies[facts["tools"]]) if "tools" in facts else (),
        facts.get("tool_choice", "auto"),
        tuple(facts.get("allowed_tools", ())),
        json.loads(bodies[facts["output"]]) if "output" in facts else None,
        facts.get("max_tokens"),
        facts.get("model_kwargs", {}),
        facts.get("reusable", False),
    )
    return without(request, facts.get("without", ()), record.media)


def feature_at_fault(error: ProviderError, request: Request) -> Feature | None:
    """What a rejected request used that its error complains about."""
    if request.tool_choice == "required" and _ABOUT_FORCING.search(str(error)):
        return "forced_tools"
    if request.output_schema and _ABOUT_OUTPUT.search(str(error)):
        return "output_schema"
    return None


def _window_will_grow(turn: Turn) -> bool:
    """Whether the thread's next turn will still start where this one does."""
    job, length = turn.job, turn.started.conversation.message_count
    is_one_off = job.memory is not None or (job.mode == "run" and not length)
    return not is_one_off and (bool(job.bounds) or job.n_latest is None or length + 2 <= job.n_latest)
