"""Reads a callable's parameters as a JSON Schema, and validates a model's arguments against it."""

import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from pixagent.errors import InvalidInput, ToolError
from pixagent.messages import Json
from pixagent.redaction import is_secret_name
from pixagent.tools.callables import bound_keywords, docstring_of, parameters_of, scope_of, with_types
from pixagent.tools.context import ToolContext
from pixagent.tools.typed_dicts import any_typed_dict
from pixagent.values import dumps, jsonable

_ABSENT = object()  # the default of a key that `**kwargs: Unpack[...]` may leave out


class Signature:
    """A callable's description and parameters. `local` resolves annotations that name local types."""

    def __init__(self, function: Callable[..., Any], name: str, local: Mapping[str, Any]) -> None:
        self.description, notes = _read(docstring_of(function))
        with describing(f"The parameters of the tool {name!r}"):
            scope = scope_of(function, local)
            declared = list(_unpacked(with_types(function, parameters_of(function), scope), scope))
            self._parameters = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            # Fields go by alias, so that a parameter may be called `schema`, `_id` or `model_config`.
            self._fields = {f"#{p.name}": p for p in self._parameters if not _is_context(p)}
            self._model = _model_of(self._fields, notes, [p for p in declared if p.kind is p.VAR_KEYWORD])
            self._model.model_rebuild(_types_namespace=scope)
            self.schema: Json = jsonable(self._model.model_json_schema(schema_generator=UntitledSchema))
        self._taken = {*bound_keywords(function), *(p.name for p in self._parameters)}
        if declared and declared[0].name == "self":
            raise InvalidInput(f"The tool {name!r} is a method. Take it from an instance, not its class.")

    def validate(self, arguments: Json) -> Json:
        """The arguments as the function's own types, and its own defaults for the rest."""
        try:
            model = self._model.model_validate_json(dumps(arguments))
        except ValidationError as error:
            raise ToolError(f"Invalid arguments: {problems_in(error)}") from error
        extra = model.model_extra or {}
        if taken := sorted(extra.keys() & self._taken):
            raise ToolError(f"Invalid arguments: {', '.join(taken)} cannot be set.")
        values = {p.name: getattr(model, key) for key, p in self._fields.items()}
        left_out = [p for p in self._fields.values() if p.name not in arguments]
        values |= {p.name: p.default for p in left_out if _has_plain_default(p)}
        return {name: value for name, value in values.items() if value is not _ABSENT} | extra

    def bind(self, function: Callable[..., Any], values: Json, context: ToolContext) -> Callable[[], Any]:
        keywords = values | {p.name: context for p in self._parameters if _is_context(p)}
        positional = [keywords.pop(p.name) for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
        for parameter in self._parameters:  # a class's default may only stand for its factory
            if parameter.name in keywords and keywords[parameter.name] is parameter.default:
                del keywords[parameter.name]
        return partial(function, *positional, **keywords)


class UntitledSchema(GenerateJsonSchema):
    """Leaves out the titles that only repeat a name, which would cost tokens on every request."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> Json:
        generated = super().generate(schema, mode)
        generated.pop("title", None)
        return generated


@contextmanager
def describing(subject: str) -> Iterator[None]:
    """A block in which pydantic builds a schema, and a failure is an `InvalidInput` about `subject`."""
    try:
        with any_typed_dict():
            yield
    except Exception as error:
        reason = str(error).partition("\n")[0].partition(" Set `arbitrary")[0].rstrip(".")
        fix = "Use types that JSON can carry. Give a tool other objects by functools.partial or a method."
        if isinstance(error, NameError):
            fix = "Import that name at run time. If it is local to a function, apply @tool in that function."
        raise InvalidInput(f"{subject} cannot be described to a model: {reason}. {fix}") from error


def problems_in(error: ValidationError) -> str:
    problems = [f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}" for item in error.errors()]
    return "; ".join(problems[:20])


def _read(docstring: str) -> tuple[str, dict[str, str | None]]:
    """A description and a note for each parameter. A text with no such notes is all description."""
    import docstring_parser

    parsed = docstring_parser.parse(docstring) if docstring else docstring_parser.Docstring()
    notes = {param.arg_name: param.description for param in parsed.params}
    return ((parsed.description or "") if notes else docstring).strip(), notes


def _unpacked(parameters: list[Parameter], scope: Json) -> Iterator[Parameter]:
    """`**kwargs: Unpack[Options]` as the keys of Options."""
    for parameter in parameters:
        origin = typing.get_origin(parameter.annotation)
        if parameter.kind is not parameter.VAR_KEYWORD or getattr(origin, "_name", None) != "Unpack":
            yield parameter
            continue
        [options] = typing.get_args(parameter.annotation)
        for name, hint in typing.get_type_hints(options, None, scope, include_extras=True).items():
            is_required = name in options.__required_keys__
            if (mark := typing.get_origin(hint)) in (typing.Required, typing.NotRequired):
                is_required, [hint] = mark is typing.Required, typing.get_args(hint)
            default = Parameter.empty if is_required else _ABSENT
            yield Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)


def _model_of(
    parameters: Mapping[str, Parameter], notes: Mapping[str, str | None], rest: list[Parameter]
) -> type[BaseModel]:
    fields = {key: _field(parameter, notes.get(parameter.name)) for key, parameter in parameters.items()}
    for parameter in rest:
        fields["__pydantic_extra__"] = dict[str, parameter.annotation]  # type: ignore[name-defined]
    config = ConfigDict(extra="allow" if rest else "forbid", defer_build=True)
    return create_model("Arguments", __config__=config, **fields)


def _field(parameter: Parameter, note: str | None) -> Any:
    """A parameter as `create_model` takes it. A `Field` or a string in its annotation outranks its note."""
    annotated: Any = Annotated
    hint, default = parameter.annotation, parameter.default
    base, *marks = typing.get_args(hint) if typing.get_origin(hint) is annotated else (hint,)
    if isinstance(default, FieldInfo):
        marks.append(copy(default))
    elif default is _ABSENT or (_has_plain_default(parameter) and is_secret_name(parameter.name)):
        marks.append(Field(default_factory=object))  # optional, with no default in the schema
    elif default is not Parameter.empty:
        marks.append(Field(default=default))
    marks = [Field(description=mark) if isinstance(mark, str) else mark for mark in (note, *marks) if mark]
    alias = Field(alias=parameter.name, validation_alias=parameter.name)
    return annotated[typing.Optional[base] if default is None else base, *marks, alias]  # noqa: UP045


def _has_plain_default(parameter: Parameter) -> bool:
    return parameter.default is not parameter.empty and not isinstance(parameter.default, FieldInfo)


def _is_context(parameter: Parameter) -> bool:
    return ToolContext in (parameter.annotation, *typing.get_args(parameter.annotation))
