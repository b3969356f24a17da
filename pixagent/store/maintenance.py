"""What is done to a database as a whole: upgrading it, copying it, dropping an agent, or only looking."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from sqlalchemy import URL, bindparam, delete, select

from pixagent.errors import InvalidInput, NotFound, StoreError
from pixagent.redaction import scrub
from pixagent.store import agents, erasure, migrate, schema, sqlite, views
from pixagent.store.database import Database
from pixagent.store.location import Location, connect, locate
from pixagent.store.transaction import Transaction

_named = schema.agents.c.name == bindparam("name")
_ID = select(schema.agents.c.id).where(_named)
_DROP = delete(schema.agents).where(_named)


class ReadOnly(Database):
    """Refuses every write, even the tidying up after dead processes that readers otherwise do."""

    def __init__(self, db: Location) -> None:
        self._opened = connect(db, create=False)
        super().__init__(self._opened.engine, self._opened.dialect, owned=False)

    def write(self, *_: object, **__: object) -> NoReturn:
        raise StoreError(f"{self} is open for reading only.")


def id_of(tx: Transaction, name: str) -> int:
    agents.require(tx, agents.check_name(name))
    return int(tx.scalars(_ID, name=name)[0])


def drop(database: Database, name: str) -> None:
    """Delete an agent with all its data and views, which frees its name."""

    def remove(tx: Transaction) -> None:
        tx.dialect.lock_schema(tx)
        erasure.reset(tx, id_of(tx, name))
        tx.run(_DROP, name=name)
        for view in views.names_for(name):
            tx.script(f"DROP VIEW IF EXISTS {view}")

    database.write(remove)
    database.purge()


def upgrade(db: Location) -> tuple[Database, str | None, str]:
    """Make a database or bring it up to date. Gives it, with its format before and after."""
    before = None
    with suppress(NotFound):
        before = locate(db).read(migrate.revision_of)
    return connect(db), before, schema.REVISION


def backup(db: Location, path: Path) -> None:
    """Copy a whole database as it is at one moment. The file appears complete or not at all."""
    database = locate(db)
    if path.exists():
        raise InvalidInput(f"{path} exists. Give the backup a new name.")
    if not path.parent.is_dir():
        raise InvalidInput(f"There is no directory {path.parent}. Make it first.")
    with TemporaryDirectory(dir=path.parent, prefix=".backup-") as directory:
        draft = Path(directory, "copy")
        draft.touch(mode=0o600)
        if database.dialect is sqlite.DIALECT:
            database.read(lambda tx: _copy_sqlite(tx.connection, draft))
        else:
            _dump_postgres(database, draft)
        draft.rename(path)


def _copy_sqlite(source: sqlite3.Connection, path: Path) -> None:
    with closing(sqlite3.connect(path)) as target:
        source.backup(target)


def _dump_postgres(database: Database, path: Path) -> None:
    """The password goes by the environment, since other users can read a process's arguments."""
    if not (program := shutil.which("pg_dump")):
        raise StoreError("A PostgreSQL backup needs pg_dump on the PATH. Install PostgreSQL's client tools.")
    url, secrets = database.engine.url.difference_update_query(["password"]), database.secrets()
    public = URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query)
    address = public.render_as_string().replace("+", "%20")  # libpq does not read + as a space
    done = subprocess.run(
        [program, "--format=custom", "--no-password", f"--file={path}", f"--dbname={address}"],
        env=os.environ | ({"PGPASSWORD": secrets[0]} if secrets else {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise StoreError(scrub(done.stderr, secrets))
