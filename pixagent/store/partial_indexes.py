"""The rest of the declared schema, which only Alembic needs.

It is kept out of schema.py because `postgresql_where` imports all of SQLAlchemy's PostgreSQL dialect.
"""

from sqlalchemy import Index, Table, text

from pixagent.store.schema import conversations, metadata, spans, turns

__all__ = ["metadata"]


def _index(table: Table, *columns: str, where: str, name: str | None = None) -> None:
    Index(name, *table.c[columns], sqlite_where=text(where), postgresql_where=text(where))


_index(conversations, "user_id", where="user_id IS NOT NULL")
_index(conversations, "prompt", where="prompt IS NOT NULL")
_index(turns, "parent", where="parent IS NOT NULL")
_index(turns, "branch", "seq", where="branch IS NOT NULL")
_index(turns, "agent", where="status = 'paused'", name="pixagent_base_turns_paused")
_index(spans, "branch", where="last_seq < reach", name="pixagent_base_spans_rewound")
