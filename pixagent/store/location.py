"""Finds the database that `db=` means, and opens each one once for the whole process."""

import copyreg
import os
import threading
from pathlib import Path
from typing import TypeAlias
from weakref import WeakValueDictionary

from sqlalchemy import URL, Engine, make_url
from sqlalchemy.exc import ArgumentError

from pixagent.errors import InvalidInput, NotFound, StoreError
from pixagent.store import migrate, sqlite
from pixagent.store.database import Database
from pixagent.store.dialect import Dialect
from pixagent.threads import at_fork

Location: TypeAlias = str | os.PathLike[str] | URL | Engine | Database | None

DEFAULT_PATH = Path(".pixagent", "agents.db")
_URL_FORM = "Write it as postgresql://user:password@host/name."

_open: WeakValueDictionary[object, Database] = WeakValueDictionary()
_in_memory: list[Database] = []  # kept, or their data would last until some garbage collection
_lock = threading.RLock()
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def connect(db: Location = None, *, create: bool = True) -> Database:
    """Open a database. With `create`, make it or bring it up to date; without, change nothing."""
    if isinstance(db, Database):
        return db
    db = db or os.environ.get("PIXAGENT_DB") or DEFAULT_PATH
    url = db.url if isinstance(db, Engine) else _url_of(db)
    dialect, key = _dialect_of(url), db if isinstance(db, Engine) else url
    if isinstance(db, Engine):
        _check_engine(db)
    with _lock:
        # A file that was deleted and made again is another database.
        inode = _inode(Path(url.database or ""), create) if _is_path(url) else None
        if (database := _open.get((key, inode))) is None:
            engine = db if isinstance(db, Engine) else dialect.engine(url)
            database = Database(engine, dialect, owned=engine is not db)
            migrate.ensure_current(database, upgrade=create)
            _open[key, inode] = database
            if sqlite.is_in_memory(url):
                _in_memory.append(database)
    return database


def visit(db: Location) -> Database:
    """Open an existing database that need not hold our tables, and give it none."""
    if isinstance(db, Database):
        return db
    if isinstance(db, Engine):
        _check_engine(db)
        return Database(db, _dialect_of(db.url), owned=False)
    url = _url_of(db or "")
    if sqlite.is_in_memory(url) or (_is_path(url) and not Path(url.database or "").is_file()):
        raise NotFound(f"There is no database at {url.database}. Pass the path of a file, or a URL.")
    return Database(_dialect_of(url).engine(url), _dialect_of(url), owned=True)


def portable_url(database: Database) -> str:
    """A pickled database is its URL, password included, which the other side opens."""
    url = database.engine.url
    if sqlite.is_in_memory(url):
        raise InvalidInput("A database in memory cannot go to another process. Use a file or PostgreSQL.")
    return url.render_as_string(hide_password=False)


copyreg.pickle(Database, lambda database: (connect, (portable_url(database),)))


def _url_of(db: str | os.PathLike[str] | URL) -> URL:
    if not isinstance(db, str | os.PathLike | URL):
        raise InvalidInput(f"db must be a URL, a path or a SQLAlchemy Engine, not {type(db).__name__}.")
    if isinstance(db, str) and "=" in db and ("host=" in db or "dbname=" in db):
        raise InvalidInput(f"db looks like a libpq string. {_URL_FORM}")
    try:
        is_url = isinstance(db, URL) or "://" in str(db)
        url = make_url(db) if is_url else URL.create("sqlite", database=os.fspath(db))  # type: ignore[arg-type]
    except (ArgumentError, ValueError):
        raise InvalidInput(f"db is not a valid URL. {_URL_FORM}") from None
    if "@" in (url.host or ""):
        raise InvalidInput("The password in db's URL holds an '@'. Write that as %40.")
    if _is_path(url):
        return url.set(drivername="sqlite", database=str(Path(url.database or "").expanduser().resolve()))
    return url


def _dialect_of(url: URL) -> Dialect:
    if url.get_backend_name() == "sqlite":
        return sqlite.DIALECT
    if url.get_backend_name() in ("postgresql", "postgres"):
        from pixagent.store import postgres

        return postgres.DIALECT
    raise InvalidInput(f"pixagent runs on SQLite and PostgreSQL, not on {url.get_backend_name()}.")


def _check_engine(engine: Engine) -> None:
    if engine.driver not in ("pysqlite", "psycopg"):
        raise InvalidInput(f"This engine uses {engine.driver}, not psycopg 3 or sqlite3. Pass its URL.")
    if sqlite.is_in_memory(engine.url):
        raise InvalidInput("Threads cannot share this engine's database. Pass db=':memory:', or use a file.")


def _is_path(url: URL) -> bool:
    return sqlite.is_file(url) and "uri" not in url.query


def _inode(path: Path, create: bool) -> int:
    try:
        if not path.exists():
            if not create:
                raise NotFound(f"There is no database at {path}. Build an Agent first, or pass db=.")
            _create_private(path)
        return path.stat().st_ino
    except OSError as error:
        raise StoreError(f"Cannot open {path}: {error.strerror}. Give db a writable place.") from error


def _create_private(path: Path) -> None:
    """SQLite gives its other files the permissions of this one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.parent.name == DEFAULT_PATH.parent.name:
        (path.parent / ".gitignore").write_text("*\n")
    path.touch(mode=0o600)
