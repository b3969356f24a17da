"""Runs SQLAlchemy statements on the driver's cursor, compiling each only once.

A turn is about ten small statements, and `Connection.execute` takes several times longer to prepare
one than SQLite takes to run it.
"""

from collections import namedtuple
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary

from sqlalchemy import ClauseElement, Table, TypeDecorator
from sqlalchemy.engine import Dialect as Compiler

if TYPE_CHECKING:
    from pixagent.store.dialect import Dialect

Row: TypeAlias = Any  # a named tuple

_compiled: WeakKeyDictionary[ClauseElement, dict[tuple[object, ...], "_Compiled"]] = WeakKeyDictionary()


class Transaction:
    """An open connection. In an INSERT or UPDATE, a parameter named after a column sets it."""

    def __init__(self, dialect: "Dialect", connection: Any) -> None:
        self.dialect = dialect
        self.connection = connection
        self.cursor = connection.cursor()

    def run(self, statement: ClauseElement, /, **params: Any) -> int:
        """Execute a statement and give the number of rows it changed."""
        self._execute(statement, params)
        return self.cursor.rowcount  # type: ignore[no-any-return]

    def all(self, statement: ClauseElement, /, **params: Any) -> list[Row]:
        return list(map(self._execute(statement, params).read, self.cursor.fetchall()))

    def plain(self, statement: ClauseElement, /, **params: Any) -> list[Any]:
        """The rows as the driver gives them."""
        self._execute(statement, params)
        return self.cursor.fetchall()  # type: ignore[no-any-return]

    def first(self, statement: ClauseElement, /, **params: Any) -> Row | None:
        read, rows = self._execute(statement, params).read, self.cursor.fetchall()
        return read(rows[0]) if rows else None

    def scalars(self, statement: ClauseElement, /, **params: Any) -> list[Any]:
        return [row[0] for row in self.all(statement, **params)]

    def insert(self, table: Table, /, **values: Any) -> int:
        """Add a row and give its id."""
        if self.dialect.name == "sqlite":  # where RETURNING costs a temporary table
            self._execute(_insert(table, False), values)
            return self.cursor.lastrowid  # type: ignore[no-any-return]
        return self.plain(_insert(table, True), **values)[0][0]  # type: ignore[no-any-return]

    def add(self, table: Table, /, **values: Any) -> None:
        """Add a row unless its key is there."""
        self.run(_upsert(self.dialect, table, False), **values)

    def put(self, table: Table, /, **values: Any) -> None:
        """Add a row, or replace the one with its key."""
        self.run(_upsert(self.dialect, table, True), **values)

    def script(self, sql: str) -> None:
        self.cursor.execute(sql)

    def _execute(self, statement: ClauseElement, params: dict[str, Any]) -> "_Compiled":
        key = (self.dialect, *params)
        try:
            compiled = _compiled[statement][key]
        except KeyError:
            compiled = _Compiled(statement, self.dialect.compiler, list(params))
            _compiled.setdefault(statement, {})[key] = compiled
        values = compiled.constants | params
        for name, encode in compiled.encoders:
            if values[name] is not None:
                values[name] = encode(values[name], self.dialect.compiler)
        self.cursor.execute(compiled.sql, values)
        return compiled


class _Compiled:
    def __init__(self, statement: Any, compiler: Compiler, names: list[str]) -> None:
        compiled = statement.compile(dialect=compiler, column_keys=names)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self.sql = str(compiled)
        self.constants = {name: bind.effective_value for name, bind in binds.items() if not bind.required}
        self.encoders = [
            (name, bind.type.process_bind_param)
            for name, bind in binds.items()
            if isinstance(bind.type, TypeDecorator)
        ]
        self.read = _reader(getattr(statement, "exported_columns", {}), compiler)


def _reader(columns: Any, compiler: Compiler) -> Callable[[Any], Row]:
    make = namedtuple("Row", columns.keys(), rename=True)._make  # type: ignore[attr-defined]
    decoders = [
        (index, column.type.process_result_value)
        for index, column in enumerate(columns)
        if isinstance(column.type, TypeDecorator)
    ]

    def read(values: Any) -> Row:
        values = list(values)
        for index, decode in decoders:
            if values[index] is not None:
                values[index] = decode(values[index], compiler)
        return make(values)

    return read if decoders else make


@cache
def _insert(table: Table, returning: bool) -> ClauseElement:
    return table.insert().returning(table.c.id) if returning else table.insert().inline()


@cache
def _upsert(dialect: "Dialect", table: Table, replace: bool) -> Any:
    statement = dialect.insert(table).inline()
    if not replace:
        return statement.on_conflict_do_nothing()
    changes = {column.name: column for column in statement.excluded if not table.c[column.name].primary_key}
    return statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=changes)
