"""Imports of optional and of heavy dependencies."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from pixagent.errors import MissingExtra

_MANY_OBJECTS = 10_000


@contextmanager
def importing() -> Iterator[None]:
    """Rest the garbage collector for the block. A large import makes many objects that all stay, and
    looking through them takes a fifth of its time. An application's own `gc` settings are kept."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS > gc.get_freeze_count():
            gc.freeze()  # the pair moves them to the oldest generation without reading them
            gc.unfreeze()
        gc.enable()


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that gives the install command."""
    try:
        with importing():
            yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed. In your clone of pixagent, run: pip install '.[{extra}]'"
            f" (the pixagent[{extra}] extra)."
        ) from error
