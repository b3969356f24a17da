"""SQLite: one file in WAL mode, and one writer at a time."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Engine, QueuePool, Table, column, create_engine, func, select, table
from sqlalchemy.dialects import sqlite

from pixagent.errors import StoreError
from pixagent.store.columns import among
from pixagent.store.dialect import Dialect
from pixagent.store.schema import TERMS_TABLE
from pixagent.store.transaction import Transaction

BUSY_SECONDS = 30
_OLDEST = (3, 35)
_catalog = table("sqlite_master", column("name"))
_EXISTING = select(_catalog.c.name).where(among(func.lower(_catalog.c.name), "names"))
_NOT_READING = (
    sqlite3.SQLITE_ATTACH,
    sqlite3.SQLITE_DETACH,
    sqlite3.SQLITE_TRANSACTION,
    sqlite3.SQLITE_SAVEPOINT,
)
_READING_PRAGMAS = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list")


class Sqlite(Dialect):
    compiler = sqlite.dialect(paramstyle="named")
    driver_error = sqlite3.Error
    single_writer = True
    replace_view = "DROP VIEW IF EXISTS {name};\nCREATE VIEW {name} AS"

    def engine(self, url: URL) -> Engine:
        # A database in memory is its one connection.
        size, overflow = (1, 0) if is_in_memory(url) else (5, -1)
        options = {"timeout": BUSY_SECONDS, "check_same_thread": False}
        return create_engine(
            url,
            poolclass=QueuePool,
            pool_size=size,
            max_overflow=overflow,
            pool_use_lifo=True,
            connect_args=options,
        )

    def insert(self, table: Table) -> Any:
        return sqlite.insert(table)

    def begin(self, tx: Transaction, synced: bool) -> None:
        if tx.connection.in_transaction:  # an application's engine may begin by itself
            tx.script("ROLLBACK")
        tx.script("PRAGMA synchronous = FULL" if synced else "PRAGMA synchronous = NORMAL")
        tx.script("BEGIN IMMEDIATE")

    def freeze(self, tx: Transaction) -> None:
        if not tx.connection.in_transaction:
            tx.script("BEGIN")

    def restore(self, tx: Transaction, synced: bool) -> None:
        if not synced:
            tx.script("PRAGMA synchronous = FULL")

    def is_transient(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY

    def prepare(self, tx: Transaction) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise StoreError(f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.35 or later.")
        tx.script("PRAGMA journal_mode = WAL")
        tx.cursor.fetchall()

    def lock_schema(self, tx: Transaction) -> None:
        """A write already excludes all others."""

    def existing(self, tx: Transaction, names: Iterable[str]) -> list[str]:
        return tx.scalars(_EXISTING, names=names)

    @contextmanager
    def read_only(self, tx: Transaction) -> Iterator[None]:
        tx.script("PRAGMA query_only = ON")
        tx.connection.set_authorizer(_allow_reading)
        # Python heeds Ctrl-C only while it runs. SQLite swallows the exception, and ends the query.
        tx.connection.set_progress_handler(lambda: None, 1_000_000)
        try:
            yield
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            raise
        finally:
            tx.connection.set_progress_handler(None, 0)
            tx.connection.set_authorizer(None)
            tx.script("PRAGMA query_only = OFF")

    def purge(self, tx: Transaction) -> None:
        """`secure_delete` is not enough: it misses the copies that page splits leave behind. FTS5 keeps
        deleted terms until it merges its segments."""
        tx.script(f"INSERT INTO {TERMS_TABLE} ({TERMS_TABLE}) VALUES ('optimize')")
        tx.connection.commit()
        tx.script("VACUUM")
        tx.script("PRAGMA wal_checkpoint(TRUNCATE)")
        if tx.cursor.fetchall()[0][0]:
            raise StoreError(
                "The rows are deleted, but an open read keeps their text in the write-ahead log. "
                "End that read, then call forget() again."
            )

    def json(self, column: str) -> str:
        return column

    def json_field(self, column: str, index: str, key: str) -> str:
        return f"json_quote(json_extract({column}, '$[' || {index} || '].{key}'))"


def is_in_memory(url: URL) -> bool:
    return url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")


def is_file(url: URL) -> bool:
    return url.get_backend_name() == "sqlite" and not is_in_memory(url)


def _allow_reading(action: int, name: str | None, value: str | None, *_: object) -> int:
    """Close the ways around `query_only`: another file, or switching it off."""
    sets_pragma = action == sqlite3.SQLITE_PRAGMA and value is not None and name not in _READING_PRAGMAS
    return sqlite3.SQLITE_DENY if sets_pragma or action in _NOT_READING else sqlite3.SQLITE_OK


DIALECT = Sqlite()
