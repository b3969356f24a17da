"""A model's query on SQLite, held in by an authorizer, a progress handler and `query_only`."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from pixagent.errors import ToolError
from pixagent.store.guest.guard import Answer, Guard

LONGEST_VALUE = 32 * 2**20
_ALLOWED = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
# Full-text tables ask for the first of these themselves.
_PRAGMAS = ("data_version", "table_info", "table_xinfo", "index_list", "index_info", "foreign_key_list")
_CATALOG = ("sqlite_master", "sqlite_schema")
# These reach beyond the tables: into memory, files and other programs' code.
_FUNCTIONS = ("load_extension", "fts3_tokenizer")


class SqliteGuard(Guard):
    language = "SQLite"

    def tables(self) -> Iterator[tuple[str, str]]:
        execute = self.tx.connection.execute
        listing = "SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
        for name, kind, definition in execute(listing).fetchall():
            if kind == "view":
                with suppress(sqlite3.OperationalError):  # a view over a table that is gone
                    columns = [row[0] for row in execute("SELECT name FROM pragma_table_info(?)", [name])]
                    yield name, f"CREATE VIEW {name} ({', '.join(columns)})"
            elif not name.startswith("sqlite_"):
                yield name, definition

    def ask(self, query: str) -> Answer:
        connection = self.tx.connection
        deadline = time.monotonic() + self.limits.timeout
        self._refusal: ToolError | None = None
        with ExitStack() as undo:
            undo.enter_context(self.tx.dialect.read_only(self.tx))
            roots = connection.execute("SELECT rootpage, tbl_name FROM sqlite_master").fetchall()
            longest = connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LONGEST_VALUE)
            undo.callback(connection.setlimit, sqlite3.SQLITE_LIMIT_LENGTH, longest)
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 200)
            undo.callback(connection.set_progress_handler, None, 0)
            connection.set_authorizer(self._authorize)
            cursor = connection.cursor()
            undo.callback(cursor.close)
            try:
                self._check_plan(query, {page for page, table in roots if self.hides(table)})
                cursor.execute(query)
                return self.within_limits([column[0] for column in cursor.description or ()], cursor)
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                    raise self.too_slow() from error
                raise self._refusal or ToolError(str(error)) from error

    def hides(self, table: str) -> bool:
        """SQLite's own tables hold samples and raw pages of all the others."""
        name = table.lower()
        return super().hides(name) or (name.startswith(("sqlite_", "dbstat")) and name not in _CATALOG)

    def _check_plan(self, query: str, hidden_pages: set[int]) -> None:
        """The authorizer is not asked about the columns of a NATURAL join, but the plan opens them."""
        for _, operation, _, page, *_ in self.tx.connection.execute(f"EXPLAIN {query}").fetchall():
            if operation in ("OpenRead", "ReopenIdx") and page in hidden_pages:
                raise self.forbidden()

    def _authorize(self, action: int, first: str, second: str, *_: object) -> int:
        if action == sqlite3.SQLITE_READ:
            if not self.hides(first):
                return sqlite3.SQLITE_OK
            self._refusal = self.forbidden()
        elif (
            action in _ALLOWED
            or (action == sqlite3.SQLITE_FUNCTION and second.lower() not in _FUNCTIONS)
            or (action == sqlite3.SQLITE_PRAGMA and first.lower() in _PRAGMAS)
            or (action == sqlite3.SQLITE_UPDATE and first in _CATALOG)  # how json_each is first opened
        ):
            return sqlite3.SQLITE_OK
        else:
            self._refusal = ToolError("This tool only reads tables. Send one SELECT.")
        return sqlite3.SQLITE_DENY
