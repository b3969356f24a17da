"""A throwaway PostgreSQL server, from the binaries that are installed."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pixagent.store.location import connect

PASSWORD = "dummy-db-password"


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    places = [os.environ.get("PG_BIN", ""), *map(str, debian), os.environ.get("PATH", "")]
    initdb = shutil.which("initdb", path=os.pathsep.join(filter(None, places)))
    return initdb and Path(initdb).resolve().parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    """PostgreSQL refuses to run as root, so root runs it as `nobody`."""

    def __init__(self, binaries, fsync=False):
        self.binaries = binaries
        self.port = free_port()
        self.user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        self.home = Path(tempfile.mkdtemp(prefix="pixagent-pg-"))
        self._fsync = "on" if fsync else "off"
        self._numbers = itertools.count()

    def __enter__(self):
        (self.home / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.home, self.user)
        login = ("-U", "pix", "-A", "md5", "--pwfile=password")
        self._run("initdb", "-D", "data", *login, "-E", "UTF8", "--no-locale", "-N")
        self.start()
        # An MD5 password is quicker to log in with.
        self._admin("SET password_encryption = 'md5'", f"ALTER ROLE pix PASSWORD '{PASSWORD}'")
        self._admin("CREATE DATABASE migrated")
        connect(self.url("migrated")).engine.dispose()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.home)

    def start(self):
        settings = f"-c fsync={self._fsync} -c max_connections=200 -c timezone=Asia/Tokyo"
        options = f"-p {self.port} -h 127.0.0.1 -k '' {settings}"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self, how="immediate"):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", how)

    def url(self, name):
        return f"postgresql://pix:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    @contextmanager
    def database(self, migrated=True):
        name = f"test_{next(self._numbers)}"
        self._admin(f"CREATE DATABASE {name} TEMPLATE {'migrated' if migrated else 'template0'}")
        try:
            yield self.url(name)
        finally:
            self._admin(f"DROP DATABASE {name} WITH (FORCE)")

    def _admin(self, *statements):
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self.binaries / program, *arguments]
        subprocess.run(command, cwd=self.home, user=self.user, check=True, stdout=subprocess.DEVNULL)
