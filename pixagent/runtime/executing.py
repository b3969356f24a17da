"""Runs one tool. Its call is on disk before it starts, and its result is logged straight after."""

import inspect
import time
import traceback
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NoReturn

from pixagent.errors import ApprovalRequired, BudgetExceeded, InvalidInput, StoreError, ToolError
from pixagent.messages import Json
from pixagent.redaction import scrub, scrub_error
from pixagent.runtime.delegation import SubAgent
from pixagent.runtime.effects import Await, Block, Flow, Store, TimedOut
from pixagent.runtime.queueing import awaited_inside, inside
from pixagent.runtime.turn import Turn
from pixagent.store import turns
from pixagent.store.records import ToolRun, now
from pixagent.store.tool_transaction import ToolTransaction
from pixagent.threads import wait_for
from pixagent.tools.context import ToolContext
from pixagent.tools.returns import a_drained, drained, split_media
from pixagent.tools.tool import Tool
from pixagent.values import as_text, shorten


def execute(turn: Turn, run: ToolRun, tool: Tool[..., Any], values: Json) -> Flow[None]:
    """Leaves `run` settled, or awaiting approval if it is a sub-agent that does."""
    run.status, run.attempt, run.started_at = "running", turn.lease.token, now()
    yield from turn.save(run, synced=True)
    execution = _Execution(turn, run, tool, values)
    try:
        if isinstance(tool, SubAgent):
            yield from execution.suspending(
                tool.consult(turn, run, values["input_task"]), passing=(ApprovalRequired, BudgetExceeded)
            )
        elif tool.is_async:
            yield from execution.suspending(execution.awaiting(), passing=(TimedOut,))
        else:
            yield from Block(execution.blocking, tool.timeout)
    except TimedOut:
        late, execution = execution, _Execution(turn, run, tool, values, execution.start)
        execution.fail(ToolError(f"Timed out after {tool.timeout:g} s. It may or may not have taken effect."))
        if not (yield from execution.logging(even_late=False)) and late.run.result:  # it just made it
            execution = late
    except ApprovalRequired:
        run.status, run.approved = "awaiting_approval", True  # it is the sub-agent's call that needs it
        turn.unsaved[run] = None
        return
    run.take_outcome(execution.run)
    if execution.crash and turn.actor.settings.on_tool_error == "raise":
        raise ToolError(f"The tool {tool.name!r} raised {execution.crash!r}.") from execution.crash


class _Execution:
    """Works on a copy of the run, because a thread may go on after its turn has given up on it."""

    def __init__(
        self, turn: Turn, run: ToolRun, tool: Tool[..., Any], values: Json, start: float | None = None
    ) -> None:
        self.turn = turn
        self.run = copy(run)
        self.tool = tool
        self.values = values
        self.start = start or time.perf_counter()
        self.crash: Exception | None = None

    def blocking(self) -> None:
        """The result is logged from the tool's own thread, even if the turn was cancelled meanwhile."""
        with ToolTransaction(self.turn.database, self.turn.record.id) as transaction:
            try:
                with inside(self.turn.leases):
                    value = self._bound(transaction.block)()
                    self.succeed(wait_for(a_drained(value)) if inspect.isawaitable(value) else drained(value))
            except Exception as error:
                self.fail(error)
            if transaction.is_open and self.run.status == "ok":
                self._commit(transaction)
                return
        self.logging().run()

    def awaiting(self) -> Flow[Any]:
        call = a_drained(self._bound(_refuse_transaction)())
        return (yield from Await(awaited_inside(self.turn.leases, call), self.tool.timeout))

    def suspending(self, flow: Flow[Any], passing: tuple[type[Exception], ...]) -> Flow[None]:
        try:
            self.succeed((yield from flow))
        except passing:
            raise
        except Exception as error:
            self.fail(error)
        yield from self.logging()

    def logging(self, even_late: bool = True) -> Store[bool]:
        settle = partial(turns.settle, turn=self.turn.record.id, run=self.run, even_late=even_late)
        return Store(self.turn.database, settle, synced=False)

    def succeed(self, value: object) -> None:
        self.run.output, media = split_media(value)
        self.run.error = None
        self.run.settle("ok", self._shown(as_text(self.run.output)), media)
        self.run.duration_ms = (time.perf_counter() - self.start) * 1000

    def fail(self, error: Exception) -> None:
        """Only a `ToolError` is meant for the model. Another's message may hold what it must not see."""
        secrets = self.turn.secrets()
        scrub_error(error, secrets)
        if isinstance(error, ToolError) and error.turn_id is None:
            self.run.error = told = scrub(str(error), secrets)
        else:
            self.crash, told = error, f"The tool failed with {type(error).__name__}."
            self.run.error = scrub("".join(traceback.format_exception(error)), secrets)
        self.run.settle("error", self._shown(told))
        self.run.duration_ms = (time.perf_counter() - self.start) * 1000

    def _commit(self, transaction: ToolTransaction) -> None:
        """A commit that is refused is the tool's failure. One whose connection broke may have passed."""
        try:
            transaction.commit(self.run)
        except StoreError as error:
            succeeded = copy(self.run)
            self.fail(error)
            self.logging().run()
            if transaction.was_committed(succeeded):
                self.run, self.crash = succeeded, None

    def _shown(self, text: str) -> str:
        return shorten(text, self.turn.actor.settings.max_tool_output)

    def _bound(self, transaction: Callable[[], Any]) -> Callable[[], Any]:
        turn, job, run = self.turn, self.turn.job, self.run
        key = turn.key(run.model_call, run.part)
        context = ToolContext(
            turn.actor.name, job.conversation_id, job.user_id, job.turn_id, run.call.id, key, transaction
        )
        return self.tool.bind(self.values, context)


def _refuse_transaction() -> NoReturn:
    raise InvalidInput("ToolContext.transaction() would block the event loop. Make this tool a plain `def`.")
