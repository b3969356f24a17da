"""Lets another process check that a URL means the same database there as it does here."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from sqlalchemy import bindparam, select

from pixagent.errors import StoreError
from pixagent.store.database import Database
from pixagent.store.location import connect
from pixagent.store.schema import configs

_FIRST_DEFINED = (
    select(configs.c.created_at)
    .where(configs.c.agent == bindparam("agent"))
    .order_by(configs.c.version)
    .limit(1)
)


@dataclass(frozen=True, slots=True)
class Identity:
    """A database's URL, and the microsecond at which one of its agents was first defined."""

    url: str = field(repr=False)
    agent: int
    defined_at: tuple[datetime, ...]

    @classmethod
    def of(cls, database: Database, agent: int) -> Self:
        defined_at = database.read(lambda tx: tx.scalars(_FIRST_DEFINED, agent=agent))
        return cls(database.engine.url.render_as_string(hide_password=False), agent, tuple(defined_at))

    def open(self) -> Database:
        """Open that very database. Nothing is created if it is not there."""
        database = connect(self.url, create=False)
        if Identity.of(database, self.agent).defined_at != self.defined_at:
            raise StoreError(f"{database} is another database there.")
        return database
