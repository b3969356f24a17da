"""PostgreSQL through psycopg 3. Nothing outlives a transaction, so a pooler may sit in between.

No statement is prepared, even without one: a plan made while a table was small would go on scanning it.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Engine, Table, Text, cast, column, create_engine, func, select, table
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from pixagent.extras import needs
from pixagent.store.columns import among
from pixagent.store.dialect import Dialect
from pixagent.store.transaction import Transaction

with needs("postgres"):
    import psycopg

POOL_SIZE = 10
_SCHEMA_LOCK = int.from_bytes(b"pixagent")
# A lost race for a unique key or a referenced row, a deadlock, and a server that is going or coming.
_TRANSIENT_STATES = ("23505", "23503", "40", "08", "57P", "25P03", "53300")
_catalog = table("pg_class", column("relname"), column("oid"))
_EXISTING = select(_catalog.c.relname).where(
    among(cast(_catalog.c.relname, Text), "names"), func.pg_table_is_visible(_catalog.c.oid)
)


class Postgres(Dialect):
    compiler = PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]
    driver_error = psycopg.Error
    single_writer = False
    replace_view = "CREATE OR REPLACE VIEW {name} AS"

    def engine(self, url: URL) -> Engine:
        return create_engine(
            url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query}),
            pool_size=POOL_SIZE,
            max_overflow=0,
            pool_use_lifo=True,
            isolation_level="AUTOCOMMIT",
            connect_args={"prepare_threshold": None, "client_encoding": "utf8"},
        )

    def insert(self, table: Table) -> Any:
        return postgresql.insert(table)

    def begin(self, tx: Transaction, synced: bool) -> None:
        """The idle limit frees the row locks of a process that was stopped in mid-transaction."""
        tx.script(
            f"{_start(tx)} ISOLATION LEVEL READ COMMITTED"
            "; SET LOCAL idle_in_transaction_session_timeout = '15s'"
            + ("" if synced else "; SET LOCAL synchronous_commit = off")
        )

    def freeze(self, tx: Transaction) -> None:
        tx.script(f"{_start(tx)} ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def lend(self, tx: Transaction) -> None:
        tx.script("SET LOCAL idle_in_transaction_session_timeout TO DEFAULT")

    def is_transient(self, error: BaseException) -> bool:
        if state := getattr(error, "sqlstate", None):
            return bool(state.startswith(_TRANSIENT_STATES))
        return isinstance(error, psycopg.OperationalError)

    def prepare(self, tx: Transaction) -> None:
        """The server needs nothing."""

    def lock_schema(self, tx: Transaction) -> None:
        tx.script(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")

    def existing(self, tx: Transaction, names: Iterable[str]) -> list[str]:
        return tx.scalars(_EXISTING, names=names)

    @contextmanager
    def read_only(self, tx: Transaction) -> Iterator[None]:
        """A pipeline takes one statement at a time, so "COMMIT; DELETE ..." is refused."""
        tx.script(f"{_start(tx)} READ ONLY; SET LOCAL TIME ZONE 'UTC'")
        tx.cursor = _OneStatement(tx.connection)
        try:
            yield
        finally:
            tx.connection.rollback()

    def purge(self, tx: Transaction) -> None:
        """Deleted rows stay in the server's files until its own vacuum and WAL recycling reach them."""

    def json(self, column: str) -> str:
        return f"{column}::jsonb"

    def json_field(self, column: str, index: str, key: str) -> str:
        return f"({column}::jsonb -> {index} -> '{key}')"


class _OneStatement(psycopg.Cursor[Any]):
    def execute(self, *args: Any, **options: Any) -> Any:
        with self.connection.pipeline():
            return super().execute(*args, **options)


def _start(tx: Transaction) -> str:
    """On an application's engine, the driver has sent BEGIN itself."""
    return "BEGIN" if tx.connection.autocommit else "SET TRANSACTION"


DIALECT = Postgres()
