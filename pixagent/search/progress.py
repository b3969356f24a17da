"""Shows how far a long `Knowledge.add` has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, TypeAlias

Stage: TypeAlias = Literal["reading", "embedding"]
Progress: TypeAlias = Callable[[Stage, int, int], object] | bool | None


@contextmanager
def showing(progress: Progress, stage: Stage) -> Iterator[Callable[[int, int], object]]:
    """A function to call with the count and the total. With None, a bar appears after a second, if a
    terminal or a notebook is there to show it."""
    if callable(progress):
        yield partial(progress, stage)
        return
    from tqdm import tqdm

    hidden = None if progress is None and "ipykernel" not in sys.modules else progress is False
    unit = " files" if stage == "reading" else " chunks"
    with tqdm(desc=stage.capitalize(), unit=unit, disable=hidden, delay=0 if progress else 1) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
