"""This process as a holder of leases: its name, the heartbeat that renews them, and who else is dead."""

import logging
import os
import secrets
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from threading import Lock, Thread
from typing import Self

from sqlalchemy import update

from pixagent.errors import StoreError
from pixagent.store.columns import Clock, among
from pixagent.store.contents import digest_of
from pixagent.store.database import Database
from pixagent.store.schema import leases
from pixagent.threads import at_fork

LEASE_SECONDS = 15
RENEW_SECONDS = 3
EXPIRY = Clock() + LEASE_SECONDS
_RENEW = update(leases).where(among(leases.c.token, "tokens")).values(expires=EXPIRY)


@dataclass(slots=True, eq=False)
class Lease:
    """A place in a conversation's queue. It is renewed inside its `with` block, while `is_wanted`.

    The token is made here, so that the lease can be given back even if its grant was never heard of.
    """

    database: Database
    is_wanted: Callable[[], bool] = lambda: True
    token: int = field(default_factory=lambda: secrets.randbits(62))
    conversation: int | None = None

    def __enter__(self) -> Self:
        _live[self.token] = self
        with _lock:
            if self.database not in _beating:
                Thread(target=_beat, args=(self.database,), name="pixagent-leases", daemon=True).start()
                _beating.add(self.database)
        return self

    def __exit__(self, *_: object) -> None:
        _live.pop(self.token, None)


_live: dict[int, Lease] = {}
_beating: set[Database] = set()
_lock = Lock()


def _beat(database: Database) -> None:
    """One thread for each database in use, so that one which is down delays no other's leases."""
    while True:
        time.sleep(RENEW_SECONDS)
        with _lock:
            if not (held := [lease for lease in _live.copy().values() if lease.database is database]):
                _beating.remove(database)
                return
        tokens = [lease.token for lease in held if lease.is_wanted()]
        try:
            database.write(lambda tx: tx.run(_RENEW, tokens=tokens), synced=False)  # noqa: B023
        except StoreError as error:
            logging.getLogger("pixagent").warning("Could not renew leases: %s", error)


@cache
def this_process() -> str:
    """A machine's digest and a process id. Containers that do not share process ids are two machines."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    linux = f"{boot.read_text()} {namespace.readlink()}" if boot.exists() and namespace.exists() else ""
    return f"{digest_of(socket.gethostname() + linux)} {os.getpid()}"


def is_gone(holder: str, token: int) -> bool:
    """Whether a lease is known to have no holder. On another machine, only its expiry can tell."""
    if holder == this_process():
        return token not in _live
    machine, pid = holder.split()
    if not this_process().startswith(machine):
        return False
    import psutil

    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _in_child() -> None:
    _live.clear()
    _beating.clear()
    this_process.cache_clear()
    _lock.release()


at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_in_child)
