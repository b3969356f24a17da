"""Looks through partials, decorators and methods at the function that was written."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from pixagent.messages import Json

_STOCK = (inspect.getdoc(partial), inspect.getdoc(type.__call__))

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


def layers(function: Any) -> Iterator[Any]:
    """A callable and each one beneath it."""
    yield function
    if isinstance(function, partial):
        yield from layers(function.func)
    elif beneath := getattr(function, "__func__", None) or getattr(function, "__wrapped__", None):
        yield from layers(beneath)


def source_of(function: Any) -> Any:
    """The function or class at the bottom."""
    *_, last = layers(function)
    return last if inspect.isroutine(last) or inspect.isclass(last) else type(last).__call__


def name_of(function: Any) -> str:
    *_, last = every = list(layers(function))
    return next((layer.__name__ for layer in every if hasattr(layer, "__name__")), type(last).__name__)


def docstring_of(function: Any) -> str:
    """The outermost one. A method may inherit its own, and an object's `__call__` outranks its class."""
    *outer, last = layers(function)
    candidates = (*outer, source_of(last), last)
    texts = (inspect.getdoc(layer) if inspect.isroutine(layer) else layer.__doc__ for layer in candidates)
    return next((text for text in map(inspect.cleandoc, filter(None, texts)) if text not in _STOCK), "")


def is_async(function: Any) -> bool:
    candidates = (*layers(function), source_of(function))
    return any(inspect.iscoroutinefunction(item) or inspect.isasyncgenfunction(item) for item in candidates)


def bound_keywords(function: Any) -> set[str]:
    return {name for layer in layers(function) if isinstance(layer, partial) for name in layer.keywords}


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """Those that no partial has bound. What it binds is the program's choice, and often a secret."""
    if isinstance(function, partial):  # `update_wrapper` would hide its positional arguments
        function = partial(function.func, *function.args, **function.keywords)
    bound = bound_keywords(function)
    return [item for item in _signature(function).parameters.values() if item.name not in bound]


def local_names(function: Any) -> Json:
    """What postponed annotations may refer to in the enclosing functions, while those are still running."""
    source, names = source_of(function), dict[str, Any]()
    path = getattr(source, "__qualname__", "")
    frame = inspect.currentframe() if "<locals>" in path else None
    while frame := frame and frame.f_back:
        if path.startswith(f"{frame.f_code.co_qualname}.<locals>."):
            names = _for_annotations(source, frame.f_locals) | names
    return names


def scope_of(function: Any, local: Mapping[str, Any]) -> Json:
    """Those names, and the ones in the function's closure and class."""
    source, names = source_of(function), dict[str, Any]()
    if inspect.isfunction(source):
        for name, cell in zip(source.__code__.co_freevars, source.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                names[name] = cell.cell_contents
    names = _for_annotations(source, names) | dict(local)
    for owner in (layer.__self__ for layer in layers(function) if inspect.ismethod(layer)):
        for cls in reversed((owner if isinstance(owner, type) else type(owner)).__mro__):
            if source.__qualname__.startswith(f"{cls.__qualname__}."):
                names |= {name: item for name, item in vars(cls).items() if _is_type(item)}
                names[cls.__name__] = cls
    return names | {variable.__name__: variable for variable in getattr(source, "__type_params__", ())}


def with_types(function: Any, parameters: list[Parameter], scope: Json) -> list[Parameter]:
    """The parameters with their annotations evaluated. The return annotation is left alone, since it may
    name a type that is imported only for type checkers."""
    source = source_of(function)
    module = getattr(source, "__globals__", None) or vars(sys.modules.get(source.__module__, typing))
    written = {p.name: Any if p.annotation is p.empty else p.annotation for p in parameters}
    hints = typing.get_type_hints(SimpleNamespace(__annotations__=written), module, scope, True)
    return [parameter.replace(annotation=hints[parameter.name]) for parameter in parameters]


def _for_annotations(source: Any, variables: Mapping[str, Any]) -> Json:
    """Every type, since one may name another, and the other values that an annotation names."""
    named: set[str] = set()
    with suppress(SyntaxError, ValueError):  # reported once the schema is built
        for text in (item.annotation for item in parameters_of(source) if isinstance(item.annotation, str)):
            named.update(compile(text, "<annotation>", "eval").co_names)
    return {name: value for name, value in variables.items() if name in named or _is_type(value)}


def _is_type(value: object) -> bool:
    return isinstance(value, type) or type(value).__module__ == "typing" or bool(typing.get_origin(value))
