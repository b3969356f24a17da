"""A database that a model may query."""

from typing import Any

from sqlalchemy import select

from pixagent.errors import ToolError
from pixagent.store import schema, views
from pixagent.store.guest.guard import Answer, Guard, Limits
from pixagent.store.guest.sqlite import SqliteGuard
from pixagent.store.location import Location, portable_url, visit
from pixagent.store.transaction import Transaction
from pixagent.values import clean

LONGEST_QUERY = 100_000
_AGENTS = select(schema.agents.c.name)


class Reader:
    def __init__(self, db: Location, limits: Limits) -> None:
        self._database = visit(db)
        self._limits = limits
        self._guard: type[Guard] = SqliteGuard
        if self._database.engine.name == "postgresql":
            from pixagent.store.guest.postgres import PostgresGuard

            self._guard = PostgresGuard
        self.language = self._guard.language

    def tables(self) -> list[tuple[str, str]]:
        """The name and the definition of each table and view that the model should know of."""
        return self._database.read(self._tables)

    def ask(self, query: str) -> Answer:
        if not 0 < len(query.strip()) <= LONGEST_QUERY:
            raise ToolError(f"Send one SELECT, of at most {LONGEST_QUERY:,} characters.")
        return self._database.read(lambda tx: self._guard(tx, self._limits).ask(clean(query)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Not by pickling the database, since opening that again would give it our tables."""
        return Reader, (portable_url(self._database), self._limits)

    def _tables(self, tx: Transaction) -> list[tuple[str, str]]:
        guard = self._guard(tx, self._limits)
        hidden: set[str] = set()
        if guard.hides(schema.agents.name) and tx.dialect.existing(tx, [schema.agents.name]):
            hidden = {name for agent in tx.scalars(_AGENTS) for name in views.names_for(agent)}
        internal = ("pixagent_base_", schema.VERSION_TABLE)
        return [
            (name, definition)
            for name, definition in guard.tables()
            if not (name in hidden or guard.hides(name) or name.startswith(internal))
        ]
