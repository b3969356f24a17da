"""Embeds new messages shortly after their turns commit, so that a search seldom has to.

Nothing depends on this: what it leaves undone waits in the database for the next search.
"""

import atexit
import logging
import threading
import time

from pixagent.errors import PixagentError
from pixagent.search.finder import Finder
from pixagent.threads import at_fork

_GATHER_SECONDS = 2
_EXIT_SECONDS = 5

_timers: dict[object, threading.Timer] = {}
_working: set[threading.Thread] = set()
_exiting = threading.Event()


class _Exiting(Exception):
    pass


def embed_soon(finder: Finder) -> None:
    key = (finder.database, finder.corpus, finder.embedder and finder.embedder.name)
    if key not in _timers:
        timer = _timers[key] = threading.Timer(_GATHER_SECONDS, _embed, (key, finder))
        timer.name, timer.daemon = "pixagent-embedding", True
        timer.start()


def _embed(key: object, finder: Finder) -> None:
    _working.add(threading.current_thread())
    try:
        _stop_if_exiting()
        finder.caught_up(_stop_if_exiting)
    except _Exiting:
        pass
    except PixagentError as error:
        logging.getLogger("pixagent").warning("New messages will be embedded by the next search: %s", error)
    finally:
        _timers.pop(key, None)
        _working.discard(threading.current_thread())


def _stop_if_exiting(*_: int) -> None:
    if _exiting.is_set():
        raise _Exiting


@atexit.register
def _finish_batch() -> None:
    """A native model that is still running when the interpreter ends can crash it."""
    _exiting.set()
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in list(_working):
        thread.join(max(deadline - time.monotonic(), 0))


at_fork(after_in_child=_timers.clear)
at_fork(after_in_child=_working.clear)
