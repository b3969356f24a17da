"""Imports of optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from pixagent.errors import MissingExtra


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed. In your clone of pixagent, run: pip install '.[{extra}]'"
            f" (the pixagent[{extra}] extra)."
        ) from error
