"""What the store needs from a database, and cannot say in portable SQL."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from sqlalchemy import URL, Engine, Table
from sqlalchemy.engine import Dialect as Compiler

from pixagent.store.transaction import Transaction


class Dialect(ABC):
    compiler: Compiler
    driver_error: type[Exception]
    single_writer: bool
    """Whether writes take turns, so that waiting ones do well to share a commit."""
    replace_view: str

    @property
    def name(self) -> str:
        return self.compiler.name

    @abstractmethod
    def engine(self, url: URL) -> Engine: ...

    @abstractmethod
    def insert(self, table: Table) -> Any:
        """An INSERT that has ON CONFLICT clauses."""

    @abstractmethod
    def begin(self, tx: Transaction, synced: bool) -> None:
        """Start a write. If `synced`, its commit waits for the disk."""

    @abstractmethod
    def freeze(self, tx: Transaction) -> None:
        """Start a read whose statements all see the same moment. It holds up no writer."""

    def restore(self, tx: Transaction, synced: bool) -> None:  # noqa: B027
        """Undo what `begin` set on the connection, which may be the application's own."""

    def lend(self, tx: Transaction) -> None:  # noqa: B027
        """Ready an open write for a tool, which may hold it for long."""

    @abstractmethod
    def is_transient(self, error: BaseException) -> bool:
        """Whether the same transaction may pass if it is run again."""

    @abstractmethod
    def prepare(self, tx: Transaction) -> None:
        """Set up a database that is about to get our tables. Runs outside a transaction."""

    @abstractmethod
    def lock_schema(self, tx: Transaction) -> None:
        """Keep other processes from changing tables, views or agents until the transaction ends."""

    @abstractmethod
    def existing(self, tx: Transaction, names: Iterable[str]) -> list[str]:
        """Those of the lower-case names that a table, view or index already has."""

    @abstractmethod
    def read_only(self, tx: Transaction) -> AbstractContextManager[None]:
        """A block in which the database itself refuses to change anything."""

    @abstractmethod
    def purge(self, tx: Transaction) -> None:
        """Leave no deleted text in the database's files, if possible. Runs outside a transaction."""

    @abstractmethod
    def json(self, column: str) -> str:
        """SQL that gives a column of JSON text the database's own JSON type."""

    @abstractmethod
    def json_field(self, column: str, index: str, key: str) -> str:
        """SQL for `column[index][key]`, as JSON."""
