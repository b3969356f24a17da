"""Takes up a stored turn again, from any process, perhaps after a decision on its calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pixagent.errors import InvalidInput
from pixagent.events import RunResult
from pixagent.redaction import without_redacted
from pixagent.runtime.definition import Definition
from pixagent.runtime.delegation import team_of
from pixagent.runtime.effects import Flow, Store
from pixagent.runtime.job import Job, job_for
from pixagent.runtime.lifecycle import take_turn
from pixagent.store import contents, teams, turns
from pixagent.store.contents import Bodies
from pixagent.store.records import stored_messages
from pixagent.store.transaction import Transaction
from pixagent.store.turns import Stored
from pixagent.values import checked_id, checked_text


@dataclass(frozen=True, slots=True)
class Decision:
    approved: bool
    call_ids: Sequence[str] | None
    reason: str | None = None


def resume(
    definition: Definition, turn_id: str, extras: Mapping[str, Any], decision: Decision | None = None
) -> Flow[RunResult]:
    """`extras` are what the first call was given that cannot be stored, such as functions and types."""

    def load(tx: Transaction) -> tuple[Stored, Bodies]:
        stored = turns.load(tx, definition.registration.agent, checked_id("turn_id", turn_id))
        return stored, contents.held_by(tx, stored.record.id)

    stored, bodies = yield from Store(definition.database, load)
    job = _job(definition, stored, bodies, extras)
    if stored.row.status != "completed":
        _check_can_finish(job, stored, needs_tools=not decision or decision.approved)
    if decision:
        call_ids = [decision.call_ids] if isinstance(decision.call_ids, str) else decision.call_ids
        reason = checked_text("reason", decision.reason or "") or None
        yield from Store(
            definition.database,
            lambda tx: teams.decide(tx, stored.record.id, call_ids, decision.approved, reason),
            synced=True,
        )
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


def _check_can_finish(job: Job, stored: Stored, needs_tools: bool) -> None:
    """Refuse before anything is decided if this handle lacks code that the turn was started with."""
    facts, team = stored.row.options or {}, team_of(job.definition)
    missing = [
        f"extra_tools=[{name}]" for name in facts.get("extra_tools", ()) if name not in job.extra_tools.tools
    ]
    if "output_cls" in facts and job.output is None:
        missing.append(f"output_cls={facts['output_cls']}")
    for call in stored.record.replies():
        if (actor := team.get(call.actor or job.definition.name)) is None:
            missing.append(f"the handoff to {call.actor}")
            continue
        waiting = [run for run in call.runs if needs_tools and run.result is None and run.status != "new"]
        missing += [
            f"the tool {run.call.name}" for run in waiting if run.call.name not in job.toolset(actor).tools
        ]
    if missing:
        raise InvalidInput(
            f"The turn {job.turn_id!r} cannot go on without {', '.join(dict.fromkeys(missing))}. Nothing was "
            "changed. Build the agent as it was built then, or use Agent.load(name, tools=[...])."
        )
