"""Any function as an embedder."""

import dis
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from types import CodeType, FunctionType, MethodType
from typing import Any

from pixagent.errors import InvalidInput
from pixagent.models.embedders.base import Embedder
from pixagent.values import checked_id, dumps, jsonable


class FunctionEmbedder(Embedder):
    """A function from a list of texts to their vectors.

    Args:
        function: Takes a list of str, and gives one vector for each.
        name: Keeps the stored vectors in use when the function's code changes. Without one, the name is
            a digest of that code and of the constants it was given, so an edit embeds everything again.
        batch_size: The most texts in one call.
    """

    def __init__(
        self, function: Callable[[list[str]], Any], name: str | None = None, *, batch_size: int = 64
    ) -> None:
        if inspect.iscoroutinefunction(function):
            raise InvalidInput("An embedder must be a plain function, not an async one. It runs on a thread.")
        if name is None:
            label = getattr(function, "__name__", type(function).__name__).strip("<>")
            name = f"{label[:80]}-{sha256(dumps(jsonable(_identity(function))).encode()).hexdigest()[:12]}"
        self.name = f"function/{checked_id('name', name)}"
        self.function = function
        self.batch_size = batch_size

    def embed_batch(self, texts: list[str], is_query: bool) -> Any:
        return self.function(texts)


def _identity(value: object, parents: tuple[object, ...] = ()) -> Any:
    """What tells a callable from another and is the same in every process. An object counts by its class,
    since its state may be anything; `Embedder.made` covers that."""
    if any(value is parent for parent in parents):
        return None
    of = partial(_identity, parents=(*parents, value))
    match value:
        case None | str() | bytes() | int() | float():
            return value
        case tuple():
            return list(map(of, value))
        case frozenset():
            return sorted(map(repr, map(of, value)))
        case CodeType():
            return [value.co_code, value.co_names, of(value.co_consts)]
        case FunctionType():
            defaults = (value.__defaults__, tuple((value.__kwdefaults__ or {}).items()))
            return of((value.__code__, defaults, _enclosed(value)))
        case MethodType():
            return of((value.__func__, value.__self__))
        case partial():
            return of((value.func, value.args, tuple(value.keywords.items())))
    return getattr(value, "__qualname__", type(value).__qualname__)


def _enclosed(function: FunctionType) -> tuple[object, ...]:
    """The outer variables that a function reads and never sets."""
    changing = {step.argval for step in dis.get_instructions(function) if step.opname == "STORE_DEREF"}
    values = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values.append(None if name in changing else cell.cell_contents)
    return tuple(values)
