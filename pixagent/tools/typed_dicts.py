"""Lets pydantic take `typing.TypedDict` on Python 3.11, where it accepts only the backport."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypedDict

import typing_extensions


class _Plain(TypedDict): ...


_metaclass: Any = type(_Plain)
_lock = threading.RLock()
_COPIED = ("__module__", "__doc__", "__required_keys__", "__optional_keys__", "__pydantic_config__")


@contextmanager
def any_typed_dict() -> Iterator[None]:
    """In this block all such classes have pydantic's hook, since they may be nested in any other type."""
    with _lock:
        if sys.version_info >= (3, 12) or hasattr(_metaclass, "__get_pydantic_core_schema__"):
            yield
            return
        backport = cache(_backport)  # one for each class, so that a recursive one comes to an end
        _metaclass.__get_pydantic_core_schema__ = lambda cls, _, handler: handler(backport(cls))
        try:
            yield
        finally:
            del _metaclass.__get_pydantic_core_schema__


def _backport(cls: Any) -> Any:
    make: Any = typing_extensions.TypedDict
    twin = make(cls.__name__, cls.__annotations__)
    for name in vars(cls).keys() & _COPIED:
        setattr(twin, name, getattr(cls, name))
    return twin
