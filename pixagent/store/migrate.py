"""Brings a database to the current format. Alembic is imported only if there is work for it."""

from pathlib import Path

from sqlalchemy import column, select, table

from pixagent.errors import NotFound, StoreError
from pixagent.store import views
from pixagent.store.database import Database
from pixagent.store.schema import REVISION, VERSION_TABLE, metadata
from pixagent.store.transaction import Transaction

_PACKAGE = Path(__file__).parents[1]
# Inside the package when installed from a wheel, and beside it in a checkout.
HISTORY = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent / "migrations"

_VERSION = select(table(VERSION_TABLE, column("version_num")))


def ensure_current(database: Database, upgrade: bool) -> None:
    revision = database.read(revision_of)
    if revision == REVISION:
        return
    if not upgrade and revision is None:
        raise NotFound(f"{database} holds no agents. Build an Agent first, or pass db=.")
    if not upgrade:
        raise StoreError(f"{database} has an older format. Run `pixagent db upgrade`, or build an Agent.")
    database.read(database.dialect.prepare)
    database.patiently(lambda: _upgrade(database))


def revision_of(tx: Transaction) -> str | None:
    if not tx.dialect.existing(tx, [VERSION_TABLE]):
        return None
    revision: str | None = next(iter(tx.scalars(_VERSION)), None)
    if revision is not None and not (len(revision) == len(REVISION) and revision <= REVISION):
        raise StoreError(
            f"This database has format {revision}, newer than this pixagent's {REVISION}. Upgrade pixagent."
        )
    return revision


def _upgrade(database: Database) -> None:
    from alembic import command
    from alembic.config import Config

    with database.connection() as (connection, tx):
        tx.dialect.lock_schema(tx)
        revision = revision_of(tx)
        if revision == REVISION:  # another process was first
            return
        if revision is None and (taken := tx.dialect.existing(tx, [*metadata.tables, *views.SHARED])):
            raise StoreError(f"{database} already has {taken[0]}, which pixagent did not make. Rename it.")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(HISTORY).replace("%", "%%"))
        command.upgrade(config, REVISION)
        views.create_all(tx)
