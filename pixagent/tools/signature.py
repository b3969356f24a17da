"""Reads a callable's parameters as a JSON Schema, and validates a model's arguments against it."""

import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from pixagent.errors import InvalidInput, ToolError
from pixagent.messages import Json
from pixagent.tools.context import ToolContext
from pixagent.values import dumps, jsonable


class Signature:
    """A callable's description and parameters. `scope` resolves annotations that name local types."""

    def __init__(self, function: Callable[..., Any], name: str, scope: Mapping[str, Any]) -> None:
        source = source_of(function)
        docstring = docstring_parser.parse(inspect.getdoc(source) or inspect.getdoc(function) or "")
        self.description = (docstring.description or "").strip()
        self._notes = {param.arg_name: param.description for param in docstring.params}
        # What a partial has bound is the program's choice, and often a secret.
        bound = function.keywords if isinstance(function, partial) else {}
        declared = [p for p in inspect.signature(function).parameters.values() if p.name not in bound]
        self._parameters = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._hidden = {*bound, *(p.name for p in self._parameters)}
        try:
            self._hints = _hints(source, self._parameters, scope)
            self._model = self._build(takes_extra=any(p.kind is p.VAR_KEYWORD for p in declared))
            self.schema: Json = jsonable(self._model.model_json_schema(schema_generator=UntitledSchema))
        except (NameError, PydanticUserError) as error:
            reason = str(error).partition("\n")[0].partition(" Set `arbitrary")[0]
            raise InvalidInput(
                f"The parameters of the tool {name!r} cannot be described to a model: {reason}. Use types "
                "that JSON can carry, and bind other objects with functools.partial or a method."
            ) from error

    def validate(self, arguments: Json) -> Json:
        """The arguments as the function's own types."""
        try:
            values = self._model.model_validate_json(dumps(arguments))
        except ValidationError as error:
            raise ToolError(f"Invalid arguments: {problems_in(error)}") from error
        extra = values.model_extra or {}
        if taken := sorted(extra.keys() & self._hidden):
            raise ToolError(f"Invalid arguments: {', '.join(taken)} cannot be set.")
        return {
            info.alias or key: getattr(values, key) for key, info in self._model.model_fields.items()
        } | extra

    def bind(self, function: Callable[..., Any], values: Json, context: ToolContext) -> Callable[[], Any]:
        values = values | {name: context for name, hint in self._hints.items() if _is_context(hint)}
        positional = [values.pop(p.name) for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
        return partial(function, *positional, **values)

    def _build(self, takes_extra: bool) -> type[BaseModel]:
        """Fields go by alias, so that a parameter may be called `schema`, `_id` or `model_config`."""
        fields: Json = {}
        for position, parameter in enumerate(self._parameters):
            if not _is_context(hint := self._hints[parameter.name]):
                fields[f"p{position}"] = _field(parameter, hint, self._notes.get(parameter.name))
        return create_model(
            "Arguments", __config__=ConfigDict(extra="allow" if takes_extra else "forbid"), **fields
        )


class UntitledSchema(GenerateJsonSchema):
    """Leaves out the titles that only repeat a name, which would cost tokens on every request."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> Json:
        generated = super().generate(schema, mode)
        generated.pop("title", None)
        return generated


def problems_in(error: ValidationError) -> str:
    problems = [f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}" for item in error.errors()]
    return "; ".join(problems[:20])


def source_of(function: Callable[..., Any]) -> Any:
    """The function or class that was written, beneath partials, decorators and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return source_of(function.func)
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__


def local_names(function: Callable[..., Any]) -> Json:
    """What postponed annotations may refer to in the enclosing functions, while those are still running."""
    source = source_of(function)
    enclosing = getattr(source, "__qualname__", "").split(".<locals>.")[:-1]
    wanted, names = " ".join(map(str, getattr(source, "__annotations__", {}).values())), dict[str, Any]()
    frame = inspect.currentframe() if enclosing else None
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in (name.rpartition(".")[2] for name in enclosing):
            names = {
                name: value for name, value in frame.f_locals.items() if _names_a_type(name, value, wanted)
            } | names
    return names


def _names_a_type(name: str, value: object, annotations: str) -> bool:
    return name in annotations and (
        isinstance(value, type) or inspect.ismodule(value) or bool(typing.get_origin(value))
    )


def _hints(source: Any, parameters: list[Parameter], scope: Mapping[str, Any]) -> Json:
    """The return annotation is left alone: it may name a type that is imported only for type checkers."""
    annotations = {p.name: Any if p.annotation is p.empty else p.annotation for p in parameters}
    module = getattr(source, "__globals__", None) or vars(sys.modules.get(source.__module__, typing))
    return typing.get_type_hints(SimpleNamespace(__annotations__=annotations), module, dict(scope), True)


def _field(parameter: Parameter, hint: Any, note: str | None) -> Any:
    """A parameter as `create_model` takes it. A `Field` or a string in its annotation outranks its note."""
    annotated: Any = Annotated
    base, *marks = typing.get_args(hint) if typing.get_origin(hint) is annotated else (hint,)
    default = parameter.default
    if isinstance(default, FieldInfo):
        marks, default = [*marks, copy(default)], Parameter.empty
    marks = [Field(description=mark) if isinstance(mark, str) else mark for mark in (note, *marks) if mark]
    annotation = annotated[base, *marks, Field(alias=parameter.name, validation_alias=parameter.name)]
    return annotation if default is Parameter.empty else (annotation, default)


def _is_context(hint: Any) -> bool:
    return hint is ToolContext or ToolContext in typing.get_args(hint)
