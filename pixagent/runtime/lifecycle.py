"""A turn as a transaction: wait for the conversation, run the loop, then commit or roll back."""

import asyncio
from contextlib import suppress

from pixagent.errors import ApprovalRequired, PendingCall, PixagentError, StoreError, TurnFailed
from pixagent.events import DoneEvent, RunResult
from pixagent.redaction import scrub_error
from pixagent.runtime.context import arrange_context
from pixagent.runtime.delegation import team_of
from pixagent.runtime.effects import Abandoned, Flow, Store
from pixagent.runtime.job import Job
from pixagent.runtime.loop import converse
from pixagent.runtime.queueing import at_head_of_queue
from pixagent.runtime.results import run_result
from pixagent.runtime.tracing import traced_turn
from pixagent.runtime.turn import Turn, output_of
from pixagent.search.background import embed_soon
from pixagent.store import teams, turns
from pixagent.store.holders import Lease
from pixagent.store.transaction import Transaction
from pixagent.store.turns import Stored
from pixagent.values import clean

_CANCELLATIONS = (KeyboardInterrupt, asyncio.CancelledError, Abandoned, GeneratorExit)


def take_turn(job: Job) -> Flow[RunResult]:
    definition, draft, turn = job.definition, job.draft(), None
    if not job.is_repeatable:  # a stored answer needs no key
        definition.model.prepare()
    with Lease(definition.database, job.is_wanted) as lease:
        try:
            begun = yield from at_head_of_queue(
                definition, lease, lambda tx: turns.begin(tx, lease, job.address, draft)
            )
            if isinstance(begun, Stored):
                result = stored_result(job, begun)
            else:
                turn = Turn(job, lease, begun, (draft.columns["options"] or {}).get("memory"))
                result = yield from traced_turn(turn, _run_and_commit(turn))
        except GeneratorExit as error:  # dropped by its driver, which will carry out nothing more
            with suppress(StoreError):
                _rollback(lease, turn, error).run()
            raise
        except BaseException as error:
            failure = _for_caller(error, job, turn)
            with suppress(StoreError):  # the lease will lapse, and the turn will then show as interrupted
                yield from _rollback(lease, turn, failure)
            raise failure  # noqa: B904
    if job.reader:
        yield DoneEvent(result)
    return result


def stored_result(job: Job, stored: Stored) -> RunResult:
    definition, row, record = job.definition, stored.row, stored.record
    last_actor = record.calls[-1].actor if record.calls else None
    output = output_of(job, team_of(definition).get(last_actor or "", definition))
    return run_result(
        definition.name, row.conversation_id, row.key, record, row.stop_reason, stored.spent, output
    )


def _run_and_commit(turn: Turn) -> Flow[RunResult]:
    job, record = turn.job, turn.record
    yield from arrange_context(turn)
    try:
        answer = yield from converse(turn)
    except ApprovalRequired:
        raise (yield from _pause(turn)) from None
    record.answer = answer.text
    turn.started.has_told = turn.notice is None
    names = (job.definition.name, job.conversation_id, job.turn_id)
    result = run_result(*names, record, answer.stop_reason, turn.spent, turn.output)
    # The last reply is written again, to give up its copy of the answer.
    entries, elapsed_ms = list({**turn.unsaved, record.replies()[-1]: None}), turn.elapsed_ms

    def commit(tx: Transaction) -> None:
        turns.commit(tx, turn.lease, turn.started, entries, turn.bodies, answer.stop_reason, elapsed_ms)

    yield from Store(turn.database, commit, synced=True)
    if job.definition.embedder:
        embed_soon(job.definition.search.finder)
    return result


def _pause(turn: Turn) -> Flow[ApprovalRequired]:
    """Give up the conversation, keeping all that the turn has done."""

    def pause(tx: Transaction) -> list[PendingCall]:
        turns.abandon(tx, turn.lease, list(turn.unsaved), turn.bodies, "paused", None, turn.elapsed_ms)
        turns.check_ended(tx, turn.lease, turn.record.id, "paused")
        return teams.pending(tx, [turn.record.id])

    calls = yield from Store(turn.database, pause, synced=True)
    names, turn_id = ", ".join(call.name for call in calls), turn.job.turn_id
    return ApprovalRequired(
        f"The turn waits for approval of {names}. Call agent.approve({turn_id!r}) or "
        f"agent.deny({turn_id!r}, reason).",
        calls,
    )


def _for_caller(error: BaseException, job: Job, turn: Turn | None) -> BaseException:
    """An error as one of ours, with its turn's id and no secret. A cancellation stays as it is."""
    if not isinstance(error, Exception):
        return error
    ours = error if isinstance(error, PixagentError) else TurnFailed(f"The turn failed with {error!r}.")
    if ours is not error:
        ours.__cause__ = error
    ours.turn_id = job.turn_id
    scrub_error(ours, turn.secrets() if turn else ())
    return ours


def _rollback(lease: Lease, turn: Turn | None, error: BaseException) -> Store[None]:
    """Log how the turn ended, if it has not been logged, and leave the conversation's queue."""
    status = "cancelled" if isinstance(error, _CANCELLATIONS) else "failed"
    reason = clean(f"{type(error).__name__}: {error}".removesuffix(": "))
    entries, bodies, elapsed_ms = (
        (list(turn.unsaved), turn.bodies, turn.elapsed_ms) if turn else ([], {}, None)
    )
    return Store(
        lease.database, lambda tx: turns.abandon(tx, lease, entries, bodies, status, reason, elapsed_ms), True
    )
