"""A database for work that must leave no trace."""

from sqlalchemy import URL

from pixagent.store import migrate, sqlite
from pixagent.store.database import Database


def scratch_database() -> Database:
    """An empty database in memory. Unlike `db=":memory:"`, it is shared with nobody."""
    database = Database(sqlite.DIALECT.engine(URL.create("sqlite")), sqlite.DIALECT, owned=True)
    migrate.ensure_current(database, upgrade=True)
    return database
