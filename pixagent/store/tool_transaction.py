"""The transaction that a tool shares with its call's log row."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn, Self

from sqlalchemy import Connection

from pixagent.errors import InvalidInput
from pixagent.store import leases, turns
from pixagent.store.database import Database
from pixagent.store.records import ToolRun
from pixagent.store.transaction import Transaction


class ToolTransaction:
    """Opened only if the tool asks for it. Leaving the `with` block without `settle` rolls it back."""

    def __init__(self, database: Database, turn: int) -> None:
        self._database = database
        self._turn = turn
        self._stack = ExitStack()
        self._open: tuple[Connection, Transaction] | None = None
        self._is_over = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        if self._open:
            self._open[0].rollback()
            self._open = None
        self._stack.close()

    @contextmanager
    def block(self) -> Iterator[Connection]:
        if self._is_over:
            raise InvalidInput("This tool has returned, and its transaction has ended with it.")
        if self._open is None:
            self._open = self._stack.enter_context(self._database.connection())
            self._open[0].commit = _refuse_commit  # type: ignore[method-assign]
        with self._open[0].begin_nested():
            yield self._open[0]

    def settle(self, run: ToolRun) -> None:
        """Log how the tool ended. Its writes commit with that if it succeeded and its turn still runs."""
        if self._open and run.status == "ok":
            if not turns.settle(self._open[1], self._turn, run, even_late=False):
                raise leases.lost()
            self._open = None
            self._stack.close()
        else:
            self.__exit__()
            self._database.write(lambda tx: turns.settle(tx, self._turn, run, even_late=True), synced=False)


def _refuse_commit() -> NoReturn:
    raise InvalidInput("Do not commit a tool's transaction. It commits when the tool returns.")
