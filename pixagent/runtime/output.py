"""Typed output: the schema that a model is given, and the check of its reply."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError, create_model

from pixagent.errors import InvalidInput, InvalidOutput
from pixagent.messages import Json
from pixagent.store.contents import Content
from pixagent.tools.signature import UntitledSchema, problems_in
from pixagent.tools.typed_dicts import any_typed_dict
from pixagent.values import dumps, jsonable

# A fence inside a JSON string never ends a line.
_FENCED = re.compile(r"```(?:json)?(.*?)```[ \t\r]*$", re.DOTALL | re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Output:
    """Providers want an object, so any other type is asked for as `{"value": ...}`."""

    cls: Any
    name: str
    adapter: TypeAdapter[Any]
    is_wrapped: bool
    schema: Json
    content: Content

    def check(self, reply: str) -> str:
        """The JSON to store for a reply. Raises `InvalidOutput` with what is wrong."""
        text = reply.strip()
        if fenced := _FENCED.match(text, max(text.find("```"), 0)):
            text = fenced[1].strip()
        try:
            data = json.loads(text, parse_constant=_refuse)
            if self.is_wrapped and isinstance(data, dict) and list(data) == ["value"]:
                data = data["value"]
            stored = dumps(jsonable(data))
        except (ValueError, RecursionError) as error:
            raise InvalidOutput(f"It is not JSON: {error}") from error
        self.parse(stored)
        return text if json.loads(text) == json.loads(stored) else stored

    def parse(self, stored: str) -> Any:
        try:
            return self.adapter.validate_json(stored, by_name=True)  # as a tool's result is logged
        except ValidationError as error:
            raise InvalidOutput(f"It is not a valid {self.name}: {problems_in(error)}") from error


def output_for(cls: Any) -> Output:
    if isinstance(cls, str | dict | list | BaseModel):
        raise InvalidInput("output_cls must be a type, such as a pydantic class or list[str], not a value.")
    try:
        return _output_for(cls)
    except (PydanticUserError, TypeError) as error:
        reason = str(error).partition("\n")[0].partition(" Set `arbitrary")[0]
        raise InvalidInput(f"output_cls must be a type that JSON can carry: {reason}") from error


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is no number")


@lru_cache(maxsize=256)
@any_typed_dict()
def _output_for(cls: Any) -> Output:
    adapter = TypeAdapter(cls)
    schema = adapter.json_schema(schema_generator=UntitledSchema)
    is_wrapped = "properties" not in schema
    if is_wrapped:
        schema = create_model("Output", value=(cls, ...)).model_json_schema(schema_generator=UntitledSchema)
    schema = jsonable(schema)
    name = cls.__name__ if isinstance(cls, type) else str(cls)
    return Output(cls, name, adapter, is_wrapped, schema, Content.of(dumps(schema)))
