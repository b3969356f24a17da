"""The threads on which async callers reach the store."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

Perform: TypeAlias = Callable[[Sequence[Any]], list[Any]]

_IDLE_SECONDS = 2


class Workers:
    """Up to `threads` threads, each taking up to `batch` waiting jobs at once. An idle thread exits."""

    def __init__(self, threads: int, batch: int) -> None:
        self._spare_threads = threads
        self._batch = batch
        self._idle = 0
        self._jobs: deque[tuple[Any, Future[Any]]] = deque()
        self._changed = threading.Condition(threading.Lock())

    def submit(self, perform: Perform, job: Any) -> Future[Any]:
        """`perform` does all the jobs it is given, or none of them."""
        future: Future[Any] = Future()
        with self._changed:
            self._jobs.append((job, future))
            if len(self._jobs) > self._idle and self._spare_threads:
                self._spare_threads -= 1
                threading.Thread(
                    target=self._work, args=(perform,), name="pixagent-store", daemon=True
                ).start()
            self._changed.notify()
        return future

    def _work(self, perform: Perform) -> None:
        while batch := self._take():
            _settle(perform, batch)

    def _take(self) -> list[tuple[Any, Future[Any]]]:
        with self._changed:
            self._idle += 1
            if not self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS):
                self._spare_threads += 1
            self._idle -= 1
            return [self._jobs.popleft() for _ in range(min(self._batch, len(self._jobs)))]


def _settle(perform: Perform, batch: list[tuple[Any, Future[Any]]]) -> None:
    """If a batch fails, its jobs are done one by one, so that only the one at fault fails."""
    try:
        results = perform([job for job, _ in batch])
    except BaseException as error:
        if len(batch) == 1:
            batch[0][1].set_exception(error)
            return
        results = None
    for index, (job, future) in enumerate(batch):
        if results is None:
            _settle(perform, [(job, future)])
        else:
            future.set_result(results[index])
