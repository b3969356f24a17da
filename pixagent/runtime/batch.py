"""Many prompts, each an ordinary turn. A few lanes take them from one queue."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

from pixagent.errors import InvalidInput, NotFound, PixagentError, StoreError
from pixagent.events import RunResult
from pixagent.runtime import remote
from pixagent.runtime.definition import Definition
from pixagent.runtime.drivers import Together
from pixagent.runtime.effects import Block, Flow, Sleep, Store
from pixagent.runtime.job import Job, RunOptions, job_for, new_id
from pixagent.runtime.lifecycle import take_turn
from pixagent.runtime.pacing import Pace, Progress
from pixagent.store import turns
from pixagent.store.contents import digest_of
from pixagent.store.transaction import Transaction
from pixagent.values import checked_id, dumps

Prompt: TypeAlias = str | Mapping[str, Any]
Outcome: TypeAlias = RunResult | PixagentError

MAX_CONCURRENCY = 10_000
MAX_JOB_ID_LENGTH = 200
_OWN_OPTIONS = ("attachments", "conversation_id", "user_id", "metadata")


class BatchOptions(RunOptions, total=False):
    """The keywords of `map`: those of `run` but for `turn_id`, which hold for every prompt, and two more.

    Attributes:
        max_per_minute: How many turns may start in a minute. They are spaced evenly.
        progress: Whether to show a bar. By default there is one in a terminal or a notebook.
    """

    max_per_minute: float | None
    progress: bool | None


@dataclass(slots=True)
class _Item:
    prompt: Prompt
    turn_id: str | None = None
    outcome: Outcome | None = None


def run_batch(
    definition: Definition,
    prompts: Iterable[Prompt],
    concurrency: int,
    job_id: str | None,
    executor: Executor | None,
    options: Mapping[str, Any],
) -> Flow[list[Outcome]]:
    shared = dict(options)
    pace, shown = Pace(shared.pop("max_per_minute", None)), shared.pop("progress", None)
    _check(prompts, concurrency, job_id, executor, shared)
    job_for(definition, "run", "A mistake in the shared options is raised once, here.", shared)
    if executor is None:  # workers may have a key that the caller lacks
        definition.model.prepare()
    batch, items = _Batch(definition, shared, job_id, executor, pace), [_Item(prompt) for prompt in prompts]
    yield from Block(lambda: batch.enqueue(items))
    with closing(Progress(len(items), job_id or definition.name, shown)) as progress, closing(batch):
        for item in items:
            if item.outcome:
                progress.advance(failed=True)
        if lanes := [batch.lane(progress) for _ in range(min(concurrency, len(batch.queue)))]:
            yield from Together(lanes, threads=len(lanes) > 1)
    return [cast(Outcome, item.outcome) for item in items]


class _Batch:
    """`queue` holds a list of items for each conversation, since those must run in order."""

    def __init__(
        self,
        definition: Definition,
        shared: Mapping[str, Any],
        job_id: str | None,
        executor: Executor | None,
        pace: Pace,
    ) -> None:
        self.definition, self.shared, self.job_id = definition, shared, job_id
        self.executor, self.pace = executor, pace
        self.parcel = remote.Parcel(definition, {**shared, **dict.fromkeys(_OWN_OPTIONS)})
        self.queue: deque[list[_Item]] = deque()
        self.is_open = True

    def enqueue(self, items: list[_Item]) -> None:
        """Give each item its turn id. Its job is built again later, so that attachments need not be kept."""
        threads: dict[str, list[_Item]] = defaultdict(list)
        seen: Counter[str] = Counter()
        for item in items:
            try:
                job = self._job(item)
            except PixagentError as error:
                item.outcome = error
                continue
            item.turn_id = _stable_id(self.job_id, job, seen) if self.job_id else new_id()
            threads[job.conversation_id].append(item)
        self.queue.extend(threads.values())

    def lane(self, progress: Progress) -> Flow[None]:
        try:
            while items := self._take():
                for item in items:
                    item.outcome = yield from self._outcome(item)
                    progress.advance(failed=not isinstance(item.outcome, RunResult))
        except _Stopped:
            return
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Start no more turns. Threads cannot be interrupted, so each lane looks for itself."""
        self.is_open = False

    def _take(self) -> list[_Item]:
        with suppress(IndexError):
            return self.queue.popleft()
        return []

    def _outcome(self, item: _Item) -> Flow[Outcome]:
        try:
            job = self._job(item)
            if not (self.job_id and (yield from self._is_completed(job))):
                yield from self._wait_to_start()
                if self.executor:
                    yield from self._send(self.executor, job)
            return (yield from take_turn(job))  # which only reads back a turn that is completed
        except PixagentError as error:
            error.turn_id = item.turn_id
            return error

    def _wait_to_start(self) -> Flow[None]:
        if self.is_open and (seconds := self.pace.reserve()):
            yield from Sleep(seconds)
        if not self.is_open:
            raise _Stopped

    def _send(self, executor: Executor, job: Job) -> Flow[None]:
        yield from remote.take_elsewhere(executor, self.parcel, job)
        if not (yield from self._is_completed(job)):
            raise StoreError(
                f"A worker completed the turn, but not in the same database: {self.definition.database} "
                f"does not have it. {remote.SAME_DATABASE}"
            )

    def _is_completed(self, job: Job) -> Store[bool]:
        def look(tx: Transaction) -> bool:
            with suppress(NotFound):
                return bool(turns.find(tx, job.address.agent, job.turn_id).status == "completed")
            return False

        return Store(self.definition.database, look)

    def _job(self, item: _Item) -> Job:
        own = dict(item.prompt) if isinstance(item.prompt, Mapping) else {"task": item.prompt}
        if "task" not in own or not own.keys() <= {"task", *_OWN_OPTIONS}:
            raise InvalidInput(
                f"A prompt that is a dict needs 'task', and may have {', '.join(_OWN_OPTIONS)}. "
                f"This one has: {', '.join(map(str, own)) or 'nothing'}."
            )
        task = own.pop("task")
        return job_for(self.definition, "run", task, {**self.shared, **own, "turn_id": item.turn_id})


class _Stopped(Exception):
    """The batch was interrupted before this turn began."""


def _stable_id(job_id: str, job: Job, seen: Counter[str]) -> str:
    """It comes from what is asked, not from where in the list, so the list may change between runs."""
    thread = job.conversation_id.removeprefix(f"run-{job.turn_id}")
    digest = digest_of(dumps([job.message, job.draft().columns["attachments"], job.user_id, thread]))
    seen[digest] += 1
    return f"{job_id}:{digest}:{seen[digest]}"


def _check(
    prompts: object, concurrency: object, job_id: object, executor: object, shared: Mapping[str, Any]
) -> None:
    is_one = isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable)
    if is_one or hasattr(prompts, "columns"):
        raise InvalidInput(f"map takes a list or a column of prompts, not a {type(prompts).__name__}.")
    if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InvalidInput(f"concurrency must be from 1 to {MAX_CONCURRENCY:,}, not {concurrency!r}.")
    if job_id is not None and len(checked_id("job_id", job_id)) > MAX_JOB_ID_LENGTH:
        raise InvalidInput(f"job_id may have at most {MAX_JOB_ID_LENGTH} characters.")
    if executor is not None and not isinstance(executor, Executor):
        raise InvalidInput(
            "executor must be a concurrent.futures.Executor. For Dask, use client.get_executor()."
        )
    if shared.get("turn_id") is not None:
        raise InvalidInput("Each prompt has its own turn_id. To make a batch repeatable, pass job_id.")
