"""The read API: `get_table` and `sql`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, TextClause, bindparam, column, func, select, table, text
from sqlalchemy.types import NullType

from pixagent.errors import InvalidInput, StoreError
from pixagent.store import agents, leases, views
from pixagent.store.columns import Time
from pixagent.store.database import Database
from pixagent.store.location import Location, connect
from pixagent.store.rows import Rows
from pixagent.store.transaction import Transaction

_QUOTED_OR_PARAMETER = re.compile(
    r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\$\$.*?\$\$|(?<![:\w]):(?P<name>[A-Za-z_]\w*)|:""", re.DOTALL
)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A query on one of an agent's views. Its columns are attributes, and each method gives a new query."""

    _database: Database
    _columns: Mapping[str, ColumnElement[Any]]
    _query: Select[*tuple[Any, ...]]
    _events: tuple[ColumnElement[Any], ...]
    _order: tuple[ColumnElement[Any], ...] = ()
    _limit: int | None = None

    def select(self, *columns: ColumnElement[Any] | str, **named: ColumnElement[Any]) -> "Table":
        """Keep only these columns. A keyword names an expression."""
        chosen = [*map(self._column, columns), *(value.label(name) for name, value in named.items())]
        return replace(self, _query=self._query.with_only_columns(*chosen)) if chosen else self

    def where(self, *conditions: ColumnElement[bool]) -> "Table":
        """Keep the rows that meet every condition. Combine them with `&`, `|` and `~`."""
        if any(isinstance(condition, str | bool) for condition in conditions):
            raise InvalidInput("where takes a condition on a column, such as table.role == 'user'.")
        return replace(self, _query=self._query.where(*conditions))

    def order_by(self, column: ColumnElement[Any] | str, asc: bool = True) -> "Table":
        """Sort by a column, after any earlier `order_by`. Nulls come last, and events settle ties."""
        key, events = self._column(column), self._events
        if not asc and not self._order:
            events = tuple(event.desc() for event in events)
        if getattr(key, "modifier", None) is None:  # not already `column.desc()`
            key = (key.asc() if asc else key.desc()).nulls_last()
        return replace(self, _order=(*self._order, key), _events=events)

    def limit(self, count: int | None, offset: int = 0) -> "Table":
        """Keep at most `count` rows, after all filters and sorting."""
        if (count or 0) < 0 or offset < 0:
            raise InvalidInput("limit and offset cannot be negative.")
        return replace(self, _query=self._query.limit(count).offset(offset), _limit=count)

    def count(self) -> int:
        """How many rows `collect` would give."""
        return int(self._run(select(func.count().label("n")).select_from(self._query.subquery()))["n"][0])

    def collect(self) -> Rows:
        """Run the query. Unless it is sorted, rows come in the order of events."""
        return self._run(self._query.order_by(*self._order, *self._events))

    def head(self, count: int = 10) -> Rows:
        """The first rows, without fetching the others."""
        if count < 0:
            raise InvalidInput("count cannot be negative.")
        fewest = count if self._limit is None else min(count, self._limit)
        return replace(self, _query=self._query.limit(fewest)).collect()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.collect())

    def __getattr__(self, name: str) -> ColumnElement[Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._columns:
            raise AttributeError(f"There is no column {name!r}. The columns: {', '.join(self._columns)}.")
        return self._columns[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._columns]

    def __repr__(self) -> str:
        return f"Table({', '.join(self._query.selected_columns.keys())})"

    def _column(self, column: ColumnElement[Any] | str) -> ColumnElement[Any]:
        return self.__getattr__(column) if isinstance(column, str) else column

    def _run(self, query: Select[*tuple[Any, ...]]) -> Rows:
        _recover(self._database)
        return Rows(*self._database.fetch(query))


def get_table(path: str, db: Location = None) -> Table:
    """One of an agent's views: "NAME.memory", "NAME.agent", "NAME.tools" or "NAME.config"."""
    name, _, kind = path.rpartition(".")
    if not name or kind not in views.KINDS:
        raise InvalidInput(f"{path!r} is not a table. Write NAME.{', NAME.'.join(views.KINDS)}.")
    database = connect(db, create=False)
    database.read(lambda tx: agents.require(tx, name))
    return table_of(database, name, views.KINDS[kind])


def table_of(database: Database, agent: str, kind: views.Kind) -> Table:
    # Bare names, so that a column of one Table object serves in a query on another.
    columns = {name: column(name, type_) for name, type_ in kind.columns.items()}
    query = select(*columns.values()).select_from(table(kind.rows)).where(column("agent") == agent)
    return Table(database, columns, query, tuple(map(column, kind.order.split())))


def sql(query: str, params: Mapping[str, Any] | None = None, db: Location = None) -> Rows:
    """Run one statement that only reads. Write parameters as `:name`, and give their values in `params`."""
    if not isinstance(query, str):
        raise InvalidInput(f"query must be a str, not {type(query).__name__}.")
    if params and not isinstance(params, Mapping):
        raise InvalidInput("params must be a dict. Write sql('... WHERE user_id = :user', {'user': 'ada'}).")
    database = connect(db, create=False)
    _recover(database)

    def run(tx: Transaction) -> Rows:
        with tx.dialect.read_only(tx):
            if params:
                tx.run(_with_params(query, params))
            else:
                tx.script(query)
            columns = [item[0] for item in tx.cursor.description or ()]
            return Rows(columns, tx.cursor.fetchall() if columns else ())

    return database.read(run)


def _with_params(query: str, params: Mapping[str, Any]) -> TextClause:
    """SQLAlchemy alone would find parameters in quoted text, and miss the one in `:day::date`."""
    used = {}

    def mark(match: re.Match[str]) -> str:
        if (name := match["name"]) is None:
            return match[0].replace(":", r"\:")
        if name not in params:
            raise InvalidInput(f"The query uses :{name}, which is not in params.")
        value = params[name]
        used[name] = bindparam(name, value, Time() if isinstance(value, datetime) else NullType())
        return f":{name} "

    return text(_QUOTED_OR_PARAMETER.sub(mark, query)).bindparams(*used.values())


def _recover(database: Database) -> None:
    """Let a reader see at once that a local process has died. One who may not write sees it on expiry."""
    with suppress(StoreError):
        leases.recover(database)
