"""Finds the database that `db=` means, and opens each one once for the whole process."""

import copyreg
import os
import re
import threading
from functools import partial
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
_MEMORY = URL.create("sqlite", database=":memory:")
_SCHEME = re.compile(r"://|^\s*(sqlite|postgres)[\w+]*:", re.IGNORECASE)
_URL_FORM = "Write a path, sqlite:///path or postgresql://user:password@host/name."

_open: WeakValueDictionary[object, Database] = WeakValueDictionary()
_in_memory: list[Database] = []  # kept, or their data would last until some garbage collection
_lock = threading.RLock()
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def connect(db: Location = None, *, create: bool = True) -> Database:
    """Open a database. With `create`, make it or bring it up to date; without, change nothing."""
    if isinstance(db, Database):
        return db
    place = _place_of(db or _default())
    with _lock:
        # A file that was deleted and made again is another database.
        key = (place, _inode(place, create))
        if (database := _open.get(key)) is None:
            database = _database_at(place)
            migrate.ensure_current(database, upgrade=create)
            _open[key] = database
            if sqlite.is_in_memory(database.engine.url):
                _in_memory.append(database)
    return database


def locate(db: Location = None) -> Database:
    """Open the existing database that `connect` would, whatever its format, and change nothing."""
    return visit(db or _default())


def visit(db: Location) -> Database:
    """Open an existing database that need not hold our tables, and give it none."""
    if isinstance(db, Database):
        return db
    place = _place_of(db or "")
    if isinstance(place, URL) and (sqlite.is_in_memory(place) or _is_missing(place)):
        raise NotFound(f"There is no database at {place.database}. Pass the path of a file, or a URL.")
    return _database_at(place)


def portable_url(database: Database) -> str:
    """A pickled database is its URL, password included, which the other side opens."""
    url = database.engine.url
    if sqlite.is_in_memory(url):
        raise InvalidInput("A database in memory cannot go to another process. Use a file or PostgreSQL.")
    return url.render_as_string(hide_password=False)


copyreg.pickle(Database, lambda database: (partial(connect, create=False), (portable_url(database),)))


def _default() -> str | Path:
    return os.environ.get("PIXAGENT_DB") or DEFAULT_PATH


def _place_of(db: str | os.PathLike[str] | URL | Engine) -> URL | Engine:
    """The same place always gives the same value."""
    if isinstance(db, Engine):
        return _checked(db)
    if not isinstance(db, str | os.PathLike | URL):
        raise InvalidInput(f"db must be a URL, a path or a SQLAlchemy Engine, not {type(db).__name__}.")
    url = db if isinstance(db, URL) else _url_of(os.fspath(db))
    if sqlite.is_in_memory(url):
        return _MEMORY
    if path := _path_of(url):
        return url.set(drivername="sqlite", database=str(path.expanduser().resolve()))
    return url


def _url_of(db: str) -> URL:
    """What was meant as a URL must not become the name of a file, password and all."""
    if not _SCHEME.search(db):
        if "host=" in db or "dbname=" in db:
            raise InvalidInput(f"db looks like a libpq string. {_URL_FORM}")
        return URL.create("sqlite", database=db)
    try:
        url = make_url(db)
    except (ArgumentError, ValueError):
        raise InvalidInput(f"db is not a valid URL. {_URL_FORM}") from None
    if "@" in (url.host or ""):
        raise InvalidInput("The password in db's URL holds an '@'. Write that as %40.")
    return url


def _checked(engine: Engine) -> Engine:
    if engine.driver not in ("pysqlite", "psycopg"):
        raise InvalidInput(f"This engine uses {engine.driver}, not psycopg 3 or sqlite3. Pass its URL.")
    if sqlite.is_in_memory(engine.url):
        raise InvalidInput("Threads cannot share this engine's database. Pass db=':memory:', or use a file.")
    return engine


def _database_at(place: URL | Engine) -> Database:
    if isinstance(place, Engine):
        return Database(place, _dialect_of(place.url), owned=False)
    dialect = _dialect_of(place)
    return Database(dialect.engine(place), dialect, owned=True)


def _dialect_of(url: URL) -> Dialect:
    if url.get_backend_name() == "sqlite":
        return sqlite.DIALECT
    if url.get_backend_name() in ("postgresql", "postgres"):
        from pixagent.store import postgres

        return postgres.DIALECT
    raise InvalidInput(f"pixagent runs on SQLite and PostgreSQL, not on {url.get_backend_name()}.")


def _path_of(url: URL) -> Path | None:
    return Path(url.database or "") if sqlite.is_file(url) and "uri" not in url.query else None


def _is_missing(url: URL) -> bool:
    return (path := _path_of(url)) is not None and not path.is_file()


def _inode(place: URL | Engine, create: bool) -> int | None:
    if (path := _path_of(place.url if isinstance(place, Engine) else place)) is None:
        return None
    try:
        if path.is_dir():
            raise StoreError(f"{path} is a directory. Give db the path of a file in it.")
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
