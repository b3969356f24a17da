"""What each database does to keep a model's query within bounds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pixagent.errors import InvalidInput, ToolError
from pixagent.store.transaction import Transaction
from pixagent.values import dumps, jsonable


@dataclass(frozen=True)
class Limits:
    max_rows: int
    max_characters: int
    timeout: float
    include_agent_tables: bool

    def __post_init__(self) -> None:
        for name, kind in (("max_rows", int), ("max_characters", int), ("timeout", int | float)):
            value: Any = getattr(self, name)
            if not isinstance(value, kind) or not 0 < value <= 2_000_000:
                raise InvalidInput(f"{name} must be a number above 0 and at most 2,000,000, not {value!r}.")


class Answer(NamedTuple):
    """Rows of JSON values. `note` says what was left out of them, if anything."""

    columns: list[str]
    rows: list[list[Any]]
    note: str | None


class Guard(ABC):
    language: str

    def __init__(self, tx: Transaction, limits: Limits) -> None:
        self.tx = tx
        self.limits = limits

    @abstractmethod
    def tables(self) -> Iterator[tuple[str, str]]:
        """The name and the definition of each table and view."""

    @abstractmethod
    def ask(self, query: str) -> Answer:
        """Run one query, or raise `ToolError` with what the model should know."""

    def hides(self, table: str) -> bool:
        """An agent's own views select from tables with our prefix, so this covers them too."""
        return not self.limits.include_agent_tables and table.lower().startswith("pixagent_")

    def forbidden(self) -> ToolError:
        return ToolError("The query reads a table that this tool may not read. Use those in its description.")

    def too_slow(self) -> ToolError:
        return ToolError(f"The query was stopped after {self.limits.timeout:g} s. Ask for less.")

    def within_limits(self, columns: list[str], rows: Iterable[Sequence[Any]]) -> Answer:
        """Read rows until a limit is reached. Only a first row that is too large alone has values cut."""
        kept: list[list[Any]] = []
        room = self.limits.max_characters
        for values in rows:
            row = [_plain(value, self.limits.max_characters + 1) for value in values]
            room -= len(dumps(row))
            if room < 0 and not kept:
                share = self.limits.max_characters // len(row)
                row = [f"{v[:share]}[cut]" if isinstance(v, str) and len(v) > share else v for v in row]
                return Answer(columns, [row], "At most the first row is shown, with its long values cut.")
            if room < 0 or len(kept) == self.limits.max_rows:
                return Answer(columns, kept, f"There are more rows than these {len(kept)}. Narrow the query.")
            kept.append(row)
        return Answer(columns, kept, None)


def _plain(value: Any, longest: int) -> Any:
    if isinstance(value, bytes):
        value = f"\\x{value[:longest].hex()}"  # as PostgreSQL writes them
    return jsonable(value[:longest] if isinstance(value, str) else value)
