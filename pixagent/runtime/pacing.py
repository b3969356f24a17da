"""How fast a batch may go, and how far it has come. Its lanes share these from several threads."""

import sys
import threading
import time

from pixagent.errors import InvalidInput


class Pace:
    """Hands out evenly spaced starting times. Time that goes unused is not saved up for a burst."""

    def __init__(self, max_per_minute: float | None) -> None:
        if max_per_minute is not None and not (
            isinstance(max_per_minute, int | float) and max_per_minute > 0
        ):
            raise InvalidInput(f"max_per_minute must be None or above 0, not {max_per_minute!r}.")
        self._interval = 60 / max_per_minute if max_per_minute else 0
        self._next = time.monotonic()
        self._lock = threading.Lock()

    def reserve(self) -> float:
        """Take the next start, and give the seconds until it."""
        with self._lock:
            now = time.monotonic()
            start = max(now, self._next)
            self._next = start + self._interval
        return start - now


class Progress:
    """A bar on stderr. Unless `shown` says otherwise, only where someone watches."""

    def __init__(self, total: int, label: str, shown: bool | None) -> None:
        from tqdm import tqdm

        if shown is None:
            shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        label = "".join(filter(str.isprintable, label))
        self._bar = tqdm(total=total, desc=label, unit="turn", disable=not shown)
        self._failures = 0
        self._lock = threading.Lock()

    def advance(self, failed: bool) -> None:
        with self._lock:
            if failed:
                self._failures += 1
                self._bar.set_postfix(failed=self._failures, refresh=False)
            self._bar.update()

    def close(self) -> None:
        self._bar.close()
