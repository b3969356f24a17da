"""A ready tool that lets a model run read-only SQL (docs/sql-tool.md)."""

from typing import Any

from pixagent.errors import InvalidInput
from pixagent.messages import Json
from pixagent.store.guest import Limits, Reader
from pixagent.store.location import Location
from pixagent.tools.tool import Tool

LONGEST_SCHEMA = 20_000


def sql_tool(
    db: Location,
    *,
    max_rows: int = 100,
    max_characters: int = 20_000,
    timeout: float = 10,
    include_agent_tables: bool = False,
    name: str = "query_database",
    description: str = "",
) -> Tool[..., Any]:
    """A tool that runs one SELECT on a database. Its description gives the model the tables as they are now.

    Args:
        db: A URL, a path or an `Engine`. It must exist, and nothing is added to it.
        max_rows: The most rows in a result.
        max_characters: The most characters in a result's rows.
        timeout: Seconds after which the database stops a query.
        include_agent_tables: Also allow pixagent's tables and views, which hold every user's messages.
        name: What the model calls the tool.
        description: What else the model should know about the data.
    """
    if not db:
        raise InvalidInput("sql_tool needs the database to read. Pass a URL, a path or an Engine.")
    reader = Reader(db, Limits(max_rows, max_characters, timeout, include_agent_tables))
    purpose = f"Run one read-only {reader.language} query, and get at most {max_rows} rows. {description}"
    text = f"{purpose.strip()}\n\n{_schema(reader.tables())}"
    return Tool(_Query(reader), name, text, idempotent=True)


class _Query:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __call__(self, query: str) -> Json:
        """Run a query.

        Args:
            query: One SELECT statement.
        """
        return {key: value for key, value in self._reader.ask(query)._asdict().items() if value is not None}


def _schema(tables: list[tuple[str, str]]) -> str:
    """Whole definitions while there is room, and then names."""
    lines, others, room = [], [], LONGEST_SCHEMA
    for name, definition in tables:
        if len(definition) > room:
            others.append(name)
        else:
            lines.append(f"{definition};")
            room -= len(definition)
    if others:
        names = ", ".join(others)[: LONGEST_SCHEMA // 2]
        lines.append(f"{len(others):,} more, whose columns you can ask the database for: {names}")
    return "\n".join(lines) or "The database has no tables."
