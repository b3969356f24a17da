"""Workers that are forked, so that a test can start hundreds and give them closures."""

import multiprocessing
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="its workers are forked")


def forking():
    return multiprocessing.get_context("fork")


@contextmanager
def forked(work, *arguments):
    """A process, which is killed if it is still there at the end of the block."""
    process = forking().Process(target=work, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def exit_code(process):
    process.join(300)
    return process.exitcode


def note(name, value):
    """Add a line to a file: an effect that no rollback or kill can undo."""
    with Path(name).open("a") as file:
        file.write(f"{value}\n")


def noted(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []
