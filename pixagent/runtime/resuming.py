"""Takes up a stored turn again, from any process, perhaps after a decision on its calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from pixagent.errors import InvalidInput, PendingCall
from pixagent.events import RunResult
from pixagent.redaction import without_redacted
from pixagent.runtime.definition import Definition
from pixagent.runtime.delegation import team_of
from pixagent.runtime.effects import Flow, Store
from pixagent.runtime.job import Job, job_for
from pixagent.runtime.lifecycle import take_turn
from pixagent.runtime.queueing import between_turns
from pixagent.store import contents, teams, turns
from pixagent.store.contents import Bodies
from pixagent.store.records import ToolRun, stored_messages
from pixagent.store.transaction import Row, Transaction
from pixagent.store.turns import Stored
from pixagent.values import checked_id, checked_text

CallIds: TypeAlias = Sequence[str | PendingCall] | PendingCall | None

_EXTRAS = ("extra_tools", "model_kwargs", "output_cls")


@dataclass(frozen=True, slots=True)
class Decision:
    approved: bool
    call_ids: CallIds
    reason: str | None = None

    def choose(self, tx: Transaction, stored: Stored) -> list[Row]:
        given = [self.call_ids] if isinstance(self.call_ids, str | PendingCall) else self.call_ids
        call_ids = None if given is None else {checked_id("call_id", getattr(c, "call_id", c)) for c in given}
        return teams.choose(tx, stored.record.id, call_ids, self.approved)

    def record(self, job: Job, stored: Stored, chosen: Sequence[Row]) -> Flow[None]:
        reason = checked_text("reason", self.reason or "") or None
        return between_turns(
            job.definition,
            job.address,
            lambda tx, _: teams.decide(tx, stored.record.id, chosen, self.approved, reason),
        )


def resume(
    definition: Definition, turn_id: str, extras: Mapping[str, Any], decision: Decision | None = None
) -> Flow[RunResult]:
    """`extras` are what the first call was given that cannot be stored, such as functions and types.

    A decision is about the calls that wait now, even if others do by the time the conversation is free.
    """
    if unknown := extras.keys() - _EXTRAS:
        raise TypeError(f"A stored turn keeps its {min(unknown)!r}. It takes only: {', '.join(_EXTRAS)}.")

    def load(tx: Transaction) -> tuple[Stored, Bodies, list[Row]]:
        stored = turns.load(tx, definition.registration.agent, checked_id("turn_id", turn_id))
        return stored, contents.held_by(tx, stored.record.id), decision.choose(tx, stored) if decision else []

    stored, bodies, chosen = yield from Store(definition.database, load)
    job = _job(definition, stored, bodies, extras)
    if stored.row.status != "completed":
        is_denial = decision is not None and not decision.approved
        _check_can_finish(job, stored, denied=chosen if is_denial else None)
    if decision and chosen:
        yield from decision.record(job, stored, chosen)
    return (yield from take_turn(job))


def _job(definition: Definition, stored: Stored, bodies: Bodies, extras: Mapping[str, Any]) -> Job:
    row, facts = stored.row, stored.row.options or {}
    if row.stop_reason == "appended":
        raise InvalidInput(f"The turn {row.key!r} was appended, not run, so there is nothing to resume.")
    options = {
        "conversation_id": row.conversation_id,
        "user_id": row.user_id,
        "turn_id": row.key,
        "metadata": row.metadata,
        "attachments": stored.record.media,
        "system_prompt": bodies[row.prompt] if facts.get("prompt") else None,
        "model_kwargs": without_redacted(row.model_kwargs or {}) | dict(extras.get("model_kwargs") or {}),
        "max_tokens": row.max_tokens,
        "n_latest_messages": row.n_latest,
    }
    if "run" in facts:
        memory = stored_messages(facts["memory"], bodies) if "memory" in facts else None
        options |= {"tool_choice": facts.get("tool_choice"), "memory": memory}
    return job_for(definition, "run" if "run" in facts else "chat", row.user_message, {**extras, **options})


def _check_can_finish(job: Job, stored: Stored, denied: Sequence[Row] | None) -> None:
    """Refuse before anything is decided if this handle lacks code that the turn was started with.

    Denying a call does not take its tool, so an agent that was loaded without its tools can do that.
    """
    facts, team = stored.row.options or {}, team_of(job.definition)
    missing = [f"the extra tool {n}" for n in facts.get("extra_tools", ()) if n not in job.extra_tools.tools]
    if "output_cls" in facts and job.output is None:
        missing.append(f"output_cls={facts['output_cls']}")
    if "run" in facts and denied is None and (absent := job.definition.absent_tools):
        missing += [f"the tool {tool.name}" for tool in contents.tools_from(absent.text)]
    ruled_out = {(row.model_call, row.part) for row in denied or () if row.turn == stored.record.id}
    for call in stored.record.replies():
        if (actor := team.get(call.actor or job.definition.name)) is None:
            missing.append(f"the handoff to {call.actor}")
            continue
        due = [run for run in call.runs if _is_due(run) and (run.model_call, run.part) not in ruled_out]
        missing += [
            f"the tool {run.call.name}" for run in due if run.call.name not in job.toolset(actor).tools
        ]
    if missing:
        raise InvalidInput(
            f"The turn {job.turn_id!r} cannot go on without {', '.join(dict.fromkeys(missing))}. Nothing was "
            "changed. Build the agent as it was built then, or use Agent.load(name, tools=[...]), and pass "
            "any extra_tools or output_cls again."
        )


def _is_due(run: ToolRun) -> bool:
    return run.status == "awaiting_approval" and run.approved is not False
