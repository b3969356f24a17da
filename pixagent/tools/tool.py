"""A function that a model may call."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property, partial
from typing import Any, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, cast, overload

from pixagent.errors import InvalidInput, ToolError
from pixagent.messages import Json, ToolSpec
from pixagent.tools.callables import is_async, layers, local_names, name_of, parameters_of
from pixagent.tools.context import ToolContext
from pixagent.tools.signature import Signature
from pixagent.values import checked_id, clean, jsonable

P = ParamSpec("P")
R = TypeVar("R")


class ToolOptions(TypedDict, total=False):
    """How a tool is run.

    Attributes:
        end: Its result ends the run and is the answer.
        idempotent: It may be run again when a crash left its outcome unknown.
        approval: The turn pauses for a decision first. A function decides by the validated arguments:
            it takes those it names, or else all of them as one dict.
        timeout: Seconds after which the model is told that it timed out.
    """

    end: bool
    idempotent: bool
    approval: bool | Callable[..., bool]
    timeout: float | None


_DEFAULTS = ToolOptions(end=False, idempotent=False, approval=False, timeout=None)


class Tool(Generic[P, R]):
    """A function with the name, description and parameter schema that a model sees. Calling it calls
    the function."""

    in_schema = True
    """Whether adding or changing this tool changes the agent's schema."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        if isinstance(function, staticmethod):
            function = function.__func__
        if not callable(function) and not isinstance(function, classmethod):
            hint = " To name one, write @tool(name=...)." if isinstance(function, str) else ""
            hint += "".join(
                f" Pass its {way}()." for way in ("as_tool", "list_tools") if hasattr(function, way)
            )
            raise InvalidInput(f"A tool must be a function, not a {type(function).__name__}.{hint}")
        self.function = function
        self.is_async = is_async(function)
        self.__doc__ = function.__doc__
        # Wrapping a tool in a partial or a decorator must not lose its `approval`.
        inner = next((layer for layer in layers(function) if isinstance(layer, Tool)), None)
        self._scope: Json = inner._scope if inner else local_names(function)
        self._configure(inner, name, description, options)

    def _configure(
        self, inner: "Tool[..., Any] | None", name: str | None, description: str | None, given: ToolOptions
    ) -> None:
        """Set the name, description and options. Those not given are `inner`'s."""
        if unknown := given.keys() - _DEFAULTS.keys():
            raise InvalidInput(f"A tool has no option {min(unknown)!r}. It has: {', '.join(_DEFAULTS)}.")
        options: Json = {key: getattr(inner, key, value) for key, value in _DEFAULTS.items()} | dict(given)
        timeout = options["timeout"]
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise InvalidInput(f"A tool's timeout must be None or a number of seconds, not {timeout!r}.")
        name = name or (inner.name if inner else name_of(self.function))
        if name == "<lambda>":
            raise InvalidInput("A lambda has no name to be called by. Write tool(lambda ..., name=...).")
        self.name: str = checked_id("A tool's name", name)
        self._description: str | None = inner._description if inner and description is None else description
        self.end: bool = options["end"]
        self.idempotent: bool = options["idempotent"]
        self.approval: bool | Callable[..., bool] = options["approval"]
        self.timeout: float | None = timeout

    @staticmethod
    def from_schema(
        name: str, description: str, parameters: Json, fn: Callable[..., Any], **options: Unpack[ToolOptions]
    ) -> "Tool[..., Any]":
        """A tool described by a JSON Schema. `fn` gets the validated arguments as keywords."""
        schema = jsonable(parameters or {})
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise InvalidInput(f'The tool {name!r} has an invalid JSON Schema: its "type" must be "object".')
        return _SchemaTool(fn, ToolSpec(name, clean(description or ""), schema), **options)

    @cached_property
    def spec(self) -> ToolSpec:
        description = self._signature.description if self._description is None else self._description
        return ToolSpec(self.name, clean(description), self._signature.schema)

    def validate(self, arguments: Json) -> Json:
        """The arguments as the function takes them. Raises `ToolError` with what is wrong."""
        return self._signature.validate(arguments)

    def bind(self, values: Json, context: ToolContext) -> Callable[[], Any]:
        """The call with validated arguments, ready to be made."""
        return self._signature.bind(self.function, values, context)

    def needs_approval(self, values: Json) -> bool:
        """Whether a call with these validated arguments must wait for a decision."""
        if not callable(self.approval):
            return self.approval
        parameters = inspect.signature(self.approval).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return self.approval(**values)
        known = self.spec.parameters.get("properties", {})
        if len(parameters) == 1 and not parameters.keys() <= known.keys():
            return self.approval(values)
        return self.approval(**{name: values[name] for name in parameters if name in values})

    def repeats(self, other: "Tool[..., Any]") -> bool:
        """Whether this is the same tool, given twice."""
        return self._uncached() | {"_scope": None} == other._uncached() | {"_scope": None}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """A tool in a class body that takes `self` or `cls` binds as its method would."""
        if not isinstance(self.function, classmethod):
            first = [parameter.name for parameter in parameters_of(self.function)[:1]]
            if instance is None or first not in (["self"], ["cls"]):
                return self
        bound: Tool[..., R] = copy(self)
        bound.function = self.function.__get__(instance, owner)
        return bound

    @property
    def __wrapped__(self) -> Callable[P, R]:
        return self.function

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self._uncached())
        return twin

    def __getstate__(self) -> Json:
        """Pickle finds a function by its name, which the decorator has given to this tool."""
        path = getattr(self.function, "__qualname__", "")
        found: object = sys.modules.get(self.function.__module__)
        for name in path.split("."):
            found = getattr(found, name, None)
        if found is self:
            self.function.__qualname__ = f"{path}.function"
        return self._uncached()

    def __setstate__(self, state: Json) -> None:
        self.__dict__.update(state)
        if isinstance(self.function, Tool):  # a method, found again on its instance
            self.function = self.function.function

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self.function, self.name, self._scope)

    def _uncached(self) -> Json:
        cached = ("spec", "_signature", "_validator")
        return {key: value for key, value in vars(self).items() if key not in cached}


class _SchemaTool(Tool[..., Any]):
    def __init__(self, function: Callable[..., Any], spec: ToolSpec, **options: Unpack[ToolOptions]) -> None:
        super().__init__(function, spec.name, spec.description, **options)
        self._parameters = {"type": "object", "properties": {}} | spec.parameters

    @cached_property
    def spec(self) -> ToolSpec:
        from jsonschema import SchemaError

        try:
            self._validator.check_schema(self._parameters)
        except SchemaError as error:
            problem = f"The tool {self.name!r} has an invalid JSON Schema: {error.message}."
            raise InvalidInput(problem) from error
        return ToolSpec(self.name, self._description or "", self._parameters)

    def validate(self, arguments: Json) -> Json:
        errors = self._validator.iter_errors(arguments)
        if problems := [f"{'.'.join(map(str, error.path)) or 'value'}: {error.message}" for error in errors]:
            raise ToolError(f"Invalid arguments: {'; '.join(problems[:20])}")
        return jsonable(arguments)  # type: ignore[no-any-return]  # a copy, for the tool to change freely

    def bind(self, values: Json, context: ToolContext) -> Callable[[], Any]:
        return partial(self.function, **values)

    @cached_property
    def _validator(self) -> Any:
        from jsonschema.validators import validator_for
        from referencing import Registry

        # An empty registry, because the default one would fetch a `$ref` that is a URL.
        return validator_for(self._parameters)(self._parameters, registry=Registry())


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a tool, as `@tool` or `@tool(name=..., description=..., approval=True, ...)`."""
    if function is None:
        return partial(tool, **options)
    if not isinstance(function, Tool):
        return Tool(function, **options)
    changed, name, description = copy(function), options.pop("name", None), options.pop("description", None)
    changed._configure(function, name, description, cast(ToolOptions, options))
    return changed


def by_name(tools: Iterable[Callable[..., Any]]) -> dict[str, Tool[..., Any]]:
    if callable(tools) or isinstance(tools, str):
        raise InvalidInput("tools must be a list. Write tools=[...], even for one.")
    named: dict[str, Tool[..., Any]] = {}
    for item in tools:
        made = item if isinstance(item, Tool) else Tool(item)
        if named.setdefault(made.name, made) is not made and not made.repeats(named[made.name]):
            raise InvalidInput(f"Two tools are called {made.name!r}. Rename one: tool(function, name=...).")
    return named
