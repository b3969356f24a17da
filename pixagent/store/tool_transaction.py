"""The transaction that a tool shares with its call's log row."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, NoReturn, Self

from sqlalchemy import Connection, NestedTransaction
from sqlalchemy.exc import SQLAlchemyError

from pixagent.errors import InvalidInput, StoreError
from pixagent.store import leases, turns
from pixagent.store.database import Database
from pixagent.store.records import ToolRun
from pixagent.store.transaction import Transaction


class _Loan(NamedTuple):
    connection: Connection
    tx: Transaction
    writes: NestedTransaction


class ToolTransaction:
    """Opened only if the tool asks for it. Leaving the `with` block without `commit` rolls it back."""

    def __init__(self, database: Database, turn: int) -> None:
        self._database = database
        self._turn = turn
        self._faults = (SQLAlchemyError, database.dialect.driver_error)
        self._stack = ExitStack()
        self._loan: _Loan | None = None
        self._is_over = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        with suppress(*self._faults):  # a connection that broke has rolled back by itself
            self._stack.close()

    @property
    def is_open(self) -> bool:
        return self._loan is not None

    @contextmanager
    def block(self) -> Iterator[Connection]:
        if self._is_over:
            raise InvalidInput("This tool has returned, and its transaction has ended with it.")
        if self._loan is None:
            self._loan = self._database.patiently(lambda: self._stack.enter_context(self._borrow()))
        with self._loan.connection.begin_nested():
            yield self._loan.connection

    def commit(self, run: ToolRun) -> None:
        """Commit the tool's writes together with its result, unless its turn has given up on it."""
        assert self._loan
        try:
            with self._stack:
                if not turns.settle(self._loan.tx, self._turn, run, even_late=False):
                    raise leases.lost()
                self._loan.writes.commit()
        except self._faults as error:
            raise StoreError(f"The tool's transaction did not commit: {error}") from error

    def was_committed(self, run: ToolRun) -> bool:
        return self._database.read(lambda tx: turns.has_succeeded(tx, self._turn, run))

    @contextmanager
    def _borrow(self) -> Iterator[_Loan]:
        with self._database.connection() as (connection, tx):
            start, writes = time.monotonic(), connection.begin_nested()
            vars(connection).update(commit=_refuse, rollback=_refuse, close=_refuse)
            try:
                yield _Loan(connection, tx, writes)
            finally:
                for name in ("commit", "rollback", "close"):
                    delattr(connection, name)
            if writes.is_active:
                writes.rollback()
            leases.make_up_for(tx, time.monotonic() - start)


def _refuse() -> NoReturn:
    raise InvalidInput("A tool cannot end its transaction. Return to commit it, or raise to roll it back.")
