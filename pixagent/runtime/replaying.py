"""Runs stored turns again, to try another model or prompt on real history.

Each goes through the one loop, in a scratch database, so nothing real is run or written. What is compared
is the agent's own part of a turn: not its sub-agents', nor what follows a handoff.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from typing import Any, NamedTuple, TypedDict

from pixagent.errors import InvalidInput, PixagentError
from pixagent.messages import NO_USAGE, Json, ToolCall, Usage
from pixagent.models import Model, registry
from pixagent.runtime.definition import Definition
from pixagent.runtime.drivers import Together
from pixagent.runtime.effects import Block, Flow, Store
from pixagent.runtime.job import Job
from pixagent.runtime.lifecycle import take_turn
from pixagent.runtime.playback import Playback
from pixagent.runtime.rerun import Original
from pixagent.runtime.toolset import NO_TOOLS
from pixagent.store import erasure, history, turns
from pixagent.store.records import TurnRecord
from pixagent.store.rows import Rows
from pixagent.store.scratch import scratch_database
from pixagent.store.transaction import Row, Transaction
from pixagent.values import checked_id

MAX_CONCURRENCY = 256


class ReplayOptions(TypedDict, total=False):
    """What a replay changes. All else is as it was in each turn.

    Attributes:
        model: Defaults to the agent's.
        model_kwargs: Replace the recorded ones, which another provider may not take.
        output_cls: The type of the turns that had one, if it is not the agent's.
        concurrency: How many turns run at once. Defaults to 1.
    """

    model: Model | str | None
    system_prompt: str | None
    model_kwargs: Mapping[str, Any] | None
    max_tokens: int | None
    output_cls: Any
    concurrency: int


class _Side(NamedTuple):
    """How one run of a turn went."""

    answer: str | None
    error: str | None
    model: str | None
    calls: list[Json]
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    latency_ms: float | None


_PAIRS = [f"{side}_{name}" for name in _Side._fields for side in ("old", "new")]
_COLUMNS = ["turn_id", "user_message", "changed", *_PAIRS, "unrecorded_calls"]


class Replay(Rows):
    """One row for each replayed turn, with `old_` and `new_` columns side by side."""


def replay(
    definition: Definition, turn_ids: Iterable[str], options: Mapping[str, Any], preset: str | None
) -> Flow[Replay]:
    ids, changes = _checked_ids(turn_ids), _checked_changes(options)
    model = registry.resolve(changes.get("model", definition.model), preset, is_fallback=True)
    understudy = yield from Block(partial(_understudy, definition, model))

    def cast(turn_id: str) -> Flow[tuple[Original, Job]]:
        original = yield from Store(definition.database, partial(Original, definition, turn_id))
        return original, original.job(understudy, changes)

    def work() -> Flow[None]:
        while turn_id := _take(waiting):
            rows[turn_id] = yield from _compare(*(yield from cast(turn_id)))

    waiting = deque(dict.fromkeys(ids))
    rows: dict[str, list[Any]] = {}
    for turn_id in waiting:  # so that a mistake is found before anything is paid for
        yield from cast(turn_id)
    workers = [work() for _ in range(changes.get("concurrency", 1))]
    try:
        yield from Together(workers, threads=len(workers) > 1)
    finally:
        waiting.clear()  # threads outlive an interrupt, and must start nothing more
    return Replay(_COLUMNS, [rows[turn_id] for turn_id in ids])


def _understudy(real: Definition, model: Model) -> Definition:
    """The agent without anything that could reach the world, or answer in the model's place."""
    settings: Json = {"max_tokens": None, "reflection_rounds": 0}
    if model is not real.model:  # they may hold headers that are meant for one provider only
        settings |= {"chat_kwargs": {}, "tool_kwargs": {}}
    understudy = replace(
        real,
        database=scratch_database(),
        model=model,
        fallback_models=(),
        toolset=NO_TOOLS,
        settings=real.settings.model_copy(update=settings),
        output_cls=None,
        hooks=None,
        critic=None,
    )
    understudy.register()
    return understudy


def _compare(original: Original, job: Job) -> Flow[list[Any]]:
    def collect(tx: Transaction) -> _Side:
        row = turns.find(tx, job.definition.registration.agent, job.turn_id)
        side = _side(row, history.record_of(tx, row), original.handoffs)
        erasure.erase(tx, [row.conversation])
        return side

    with suppress(PixagentError):  # it is in the scratch turn's row
        yield from take_turn(job)
    old = _side(original.row, original.record, original.handoffs)
    new = yield from Store(job.definition.database, collect, synced=False)
    stand_ins = [tool for tool in job.extra_tools.tools.values() if isinstance(tool, Playback)]
    unrecorded = [_as_json(call) for tool in stand_ins for call in tool.unrecorded]
    pairs = chain(*zip(old, new, strict=True))
    return [original.row.key, original.row.user_message, old.answer != new.answer, *pairs, unrecorded]


def _side(row: Row, record: TurnRecord, handoffs: set[str]) -> _Side:
    calls = list(takewhile(lambda call: call.actor is None, record.calls))
    runs = [run for call in calls for run in call.runs]
    answer, error = record.answer, row.error
    if handoff := next((run for run in runs if run.call.name in handoffs and run.status == "ok"), None):
        answer, error = f"[{handoff.call.name}]", None
    billed = [call.usage or Usage() for call in calls if call.stop_reason]
    usage = sum(billed, NO_USAGE)
    return _Side(
        answer,
        error,
        calls[-1].model if calls else None,
        [_as_json(run.call) for run in runs],
        usage.input_tokens if billed else None,
        usage.output_tokens if billed else None,
        usage.cost_usd if billed else None,
        sum(call.latency_ms or 0 for call in calls) if calls else None,
    )


def _as_json(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": call.arguments}


def _take(waiting: deque[str]) -> str | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


def _checked_ids(turn_ids: Iterable[str]) -> list[str]:
    given = [turn_ids] if isinstance(turn_ids, str) else turn_ids
    if not isinstance(given, Iterable):
        raise InvalidInput(f"turn_ids must be a list of ids, not {type(given).__name__}.")
    return [checked_id("turn_id", row.get("turn_id") if isinstance(row, Mapping) else row) for row in given]


def _checked_changes(options: Mapping[str, Any]) -> Json:
    known = ReplayOptions.__optional_keys__
    if unknown := options.keys() - known:
        raise TypeError(f"replay() takes no keyword {min(unknown)!r}. It takes: {', '.join(sorted(known))}.")
    if options.get("concurrency", 1) not in range(1, MAX_CONCURRENCY + 1):
        raise InvalidInput(f"concurrency must be a whole number from 1 to {MAX_CONCURRENCY}.")
    return {name: value for name, value in options.items() if value is not None}
