"""One database: its pool, and transactions that survive a lost connection."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet, finalize

from sqlalchemy import Connection, Engine, Executable, PoolProxiedConnection, QueuePool
from sqlalchemy.exc import SQLAlchemyError
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from pixagent.errors import StoreError
from pixagent.redaction import scrub, scrub_error
from pixagent.store.dialect import Dialect
from pixagent.store.sqlite import is_file
from pixagent.store.transaction import Transaction
from pixagent.store.workers import Workers
from pixagent.threads import at_fork

T = TypeVar("T")
Operation: TypeAlias = Callable[[Transaction], T]

PATIENCE_SECONDS = 30
_THREADS = 10
_BATCH = 64

_databases: WeakSet["Database"] = WeakSet()


class Database:
    """A connection serves one operation at a time, and no transaction outlasts its operation."""

    def __init__(self, engine: Engine, dialect: Dialect, owned: bool) -> None:
        self.engine = engine
        self.dialect = dialect
        self._was_reached = False
        # A file's writes take turns anyway, and the pool takes longer than a small one does.
        self._keeps_writer = owned and is_file(engine.url)
        self._writer: list[tuple[PoolProxiedConnection, Transaction]] = []
        self._reset()
        _databases.add(self)
        if owned:
            finalize(self, _dispose, engine, self._writer)

    def read(self, operation: Operation[T]) -> T:
        """Run an operation outside any transaction of ours."""
        return self.patiently(partial(self._read, operation))

    def snapshot(self, operation: Operation[T]) -> T:
        """Run an operation that reads, and that sees no write made after it began."""

        def frozen(tx: Transaction) -> T:
            self.dialect.freeze(tx)  # the pool rolls it back
            return operation(tx)

        return self.read(frozen)

    def write(self, operation: Operation[T], synced: bool = True) -> T:
        """Run an operation in a transaction. If `synced`, it is on disk when this returns."""
        return self.patiently(partial(self._write, operation, synced))

    def submit(self, operation: Operation[T], synced: bool | None) -> Future[T]:
        """`write` on a worker thread, or `read` if `synced` is None."""
        if synced is None:
            return self._readers.submit(self._read_each, operation)
        return self._writers.submit(self._write_together, (operation, synced))

    def fetch(self, query: Executable) -> tuple[list[str], list[Any]]:
        """The column names and rows of a query that a user built, with all of SQLAlchemy's types."""

        def attempt() -> tuple[list[str], list[Any]]:
            with self._checkout(self.engine.connect) as connection:
                result = connection.execute(query)
                return list(result.keys()), list(map(tuple, result))

        return self.patiently(attempt)

    @contextmanager
    def connection(self) -> Iterator[tuple[Connection, Transaction]]:
        """A synced write that others use through SQLAlchemy: a tool's, or a migration's."""
        with self._loans, self._checkout(self.engine.connect) as connection, connection.begin():
            tx = Transaction(self.dialect, connection.connection.dbapi_connection)
            self.dialect.begin(tx, synced=True)
            self.dialect.lend(tx)
            self._lent_to.add(threading.get_ident())
            try:
                yield connection, tx
            finally:
                self._lent_to.discard(threading.get_ident())

    def purge(self) -> None:
        with self._write_lock:
            self.read(self.dialect.purge)

    def secrets(self) -> list[str]:
        url = self.engine.url
        return [secret for secret in (url.password, url.query.get("password")) if isinstance(secret, str)]

    def __repr__(self) -> str:
        return self.engine.url.difference_update_query(["password"]).render_as_string()

    def _reset(self) -> None:
        single = self.dialect.single_writer
        # Threads queue on a lock, since SQLite's own way of waiting is to sleep and poll.
        self._write_lock = threading.RLock() if single else nullcontext()
        # Tools may hold connections for long, and must leave some for turns and heartbeats.
        self._loans = self._write_lock if single else threading.Semaphore(_THREADS - 2)
        self._gate = threading.RLock() if single else nullcontext()
        self._lent_to: set[int] = set()
        self._readers = Workers(threads=_THREADS, batch=1)
        self._writers = Workers(threads=1, batch=_BATCH) if single else Workers(threads=_THREADS, batch=1)

    def _checkout(self, connect: Callable[[], T]) -> T:
        with self._gate:
            return connect()

    def _read(self, operation: Operation[T]) -> T:
        pooled = self._checkout(self.engine.raw_connection)
        self._was_reached = True
        try:
            return operation(Transaction(self.dialect, pooled.dbapi_connection))
        except BaseException as error:
            if getattr(pooled.dbapi_connection, "closed", False):
                pooled.invalidate(error)
            raise
        finally:
            pooled.close()

    def _write(self, operation: Operation[T], synced: bool) -> T:
        def transact(tx: Transaction) -> T:
            try:
                self.dialect.begin(tx, synced)
                result = operation(tx)
                tx.script("COMMIT")
            except BaseException:
                with suppress(self.dialect.driver_error):
                    tx.script("ROLLBACK")
                raise
            finally:
                if not self._keeps_writer:
                    self.dialect.restore(tx, synced)
            return result

        if self.dialect.single_writer and threading.get_ident() in self._lent_to:
            raise StoreError("SQLite has one writer at a time. Call agents before ToolContext.transaction().")
        with self._write_lock:
            return self._on_writer(transact) if self._keeps_writer else self._read(transact)

    def _on_writer(self, operation: Operation[T]) -> T:
        with self._gate:
            if self._writer:
                pooled, tx = self._writer.pop()
            else:
                pooled = self.engine.raw_connection()
                tx = Transaction(self.dialect, pooled.dbapi_connection)
        try:
            result = operation(tx)
        except BaseException:
            pooled.close()
            raise
        self._writer.append((pooled, tx))
        return result

    def _read_each(self, operations: Sequence[Operation[Any]]) -> list[Any]:
        return [self.read(operation) for operation in operations]

    def _write_together(self, jobs: Sequence[tuple[Operation[Any], bool]]) -> list[Any]:
        return self.write(
            lambda tx: [operation(tx) for operation, _ in jobs], any(synced for _, synced in jobs)
        )

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Make an attempt until no transient fault stops it, and raise other faults as `StoreError`."""
        try:
            try:
                return attempt()
            except Exception as error:
                if not self._is_transient(error):
                    raise
            return Retrying(
                retry=retry_if_exception(self._is_transient),
                wait=wait_random_exponential(0.005, max=1),
                stop=stop_after_delay(PATIENCE_SECONDS),
                reraise=True,
            )(attempt)
        except (SQLAlchemyError, self.dialect.driver_error) as error:
            scrub_error(error, self.secrets())
            reason = scrub(str(getattr(error, "orig", error)).strip(), self.secrets())
            raise StoreError(f"{self}: {reason}") from error

    def _is_transient(self, error: BaseException) -> bool:
        """A server that was never reached is more likely misspelt than restarting."""
        reachable = self._was_reached or self.dialect.single_writer
        return reachable and self.dialect.is_transient(getattr(error, "orig", error))


def _dispose(engine: Engine, writer: list[tuple[PoolProxiedConnection, Transaction]]) -> None:
    _give_back(writer)
    engine.dispose()


def _give_back(writer: list[tuple[PoolProxiedConnection, Transaction]]) -> None:
    while writer:
        writer.pop()[0].close()


_closed_gates = ExitStack()


def _before_fork() -> None:
    """Close every SQLite connection. A child that inherits one believes it holds the file's locks, and
    its commits can be lost when the parent exits."""
    for database in list(_databases):
        pool = database.engine.pool
        if is_file(database.engine.url):
            _closed_gates.enter_context(database._gate)
            deadline = time.monotonic() + 5
            while isinstance(pool, QueuePool) and pool.checkedout() and time.monotonic() < deadline:
                _give_back(database._writer)
                time.sleep(0.001)
            database.engine.dispose()


def _in_child() -> None:
    _closed_gates.pop_all()
    for database in list(_databases):
        if not database.dialect.single_writer:
            database.engine.dispose(close=False)
        database._reset()


at_fork(before=_before_fork, after_in_parent=_closed_gates.close, after_in_child=_in_child)
