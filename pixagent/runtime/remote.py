"""Has an executor's worker take a turn.

The agent travels as bytes that only the worker opens, so no scheduler connects to the database, and no
key or password is in anything that an executor might print.
"""

import pickle
import socket
import threading
from collections.abc import Mapping
from concurrent.futures import Executor, Future
from functools import cached_property, lru_cache, partial
from typing import Any, TypeAlias

from pixagent.errors import InvalidInput, PixagentError, StoreError, TurnFailed
from pixagent.runtime import drivers
from pixagent.runtime.definition import Definition
from pixagent.runtime.effects import Block, Flow
from pixagent.runtime.job import Job, job_for, new_id
from pixagent.runtime.lifecycle import take_turn
from pixagent.store.identity import Identity

Cargo: TypeAlias = tuple[Definition, Mapping[str, Any]]

SAME_DATABASE = "Every worker must reach the caller's database: use a PostgreSQL URL that works from each."

_opening = threading.Lock()


class Parcel:
    """An agent and the options that a batch's turns share. It is packed only if it leaves the process."""

    def __init__(self, definition: Definition, options: Mapping[str, Any]) -> None:
        self._cargo: Cargo = (definition, options)

    def open(self) -> Cargo:
        return self._cargo

    def __reduce__(self) -> tuple[Any, ...]:
        return _Packed, self._packed

    @cached_property
    def _packed(self) -> tuple[str, Identity, bytes]:
        import cloudpickle  # type: ignore[import-untyped]

        definition = self._cargo[0]
        try:
            data = cloudpickle.dumps(self._cargo)  # unlike pickle, it takes the tools of a notebook
        except (TypeError, pickle.PicklingError) as error:
            raise InvalidInput(
                f"The agent {definition.name!r} cannot be sent to another process: {error}. Have its tools "
                "open their own connections, and give its model a key instead of a ready client."
            ) from None
        return new_id(), Identity.of(definition.database, definition.registration.agent), data


class _Packed:
    def __init__(self, batch: str, identity: Identity, data: bytes) -> None:
        self._contents = batch, identity, data

    def open(self) -> Cargo:
        with _opening:
            cargo = _unpack(*self._contents)
        if isinstance(cargo, str):
            raise StoreError(cargo)
        return cargo


@lru_cache(maxsize=4)
def _unpack(batch: str, identity: Identity, data: bytes) -> Cargo | str:
    """A worker opens each batch once, so that its turns share a pool and an SDK client, or fail at once."""
    try:
        _kept_open = identity.open()
    except PixagentError as error:
        return f"A worker on {socket.gethostname()} cannot reach the same database. {SAME_DATABASE} ({error})"
    return pickle.loads(data)  # type: ignore[no-any-return]


class _Errand:
    """One turn. Since it has its `turn_id`, an executor may run it again after losing a worker."""

    def __init__(self, parcel: Parcel, job: Job) -> None:
        self.parcel, self.message = parcel, job.message
        names = ("turn_id", "conversation_id", "user_id", "metadata")
        self.options = {name: getattr(job, name) for name in names} | {"attachments": job.media}


def pixagent_turn(errand: _Errand) -> PixagentError | None:
    """What a worker runs, and so the name on a dashboard. The result goes back through the database."""
    try:
        definition, shared = errand.parcel.open()
        drivers.run(take_turn(job_for(definition, "run", errand.message, {**shared, **errand.options})))
    except PixagentError as error:
        if isinstance(errand.parcel, _Packed):  # an SDK's exception may hold a key, and may not unpickle
            error.__cause__ = error.__context__ = None
        return error
    return None


def take_elsewhere(executor: Executor, parcel: Parcel, job: Job) -> Flow[None]:
    try:
        future = yield from Block(partial(executor.submit, pixagent_turn, _Errand(parcel, job)))
    except Exception as error:
        raise _as_ours(error) from error
    try:
        if failure := (yield from Block(partial(_failure_of, future))):
            raise failure
    finally:
        future.cancel()


def _failure_of(future: Future[PixagentError | None]) -> PixagentError | None:
    try:
        return future.result()
    except Exception as error:
        return _as_ours(error)


def _as_ours(error: Exception) -> PixagentError:
    for candidate in (error, error.__cause__):
        if isinstance(candidate, PixagentError):
            return type(candidate)(*candidate.args)
    ours = TurnFailed(f"The executor could not run the turn: {error!r}.")
    ours.__cause__ = error
    return ours
