"""Tells whether two sets of tools take different arguments.

Schemas are first reduced to what they allow, so that wording, defaults, order and the way one pydantic
version spells a type make no difference.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from pixagent.messages import Json, ToolSpec
from pixagent.values import dumps

_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "format", "pattern"),
)


def differences(stored: Iterable[ToolSpec], given: Iterable[ToolSpec]) -> Iterator[str]:
    old, new = ({tool.name: tool.parameters for tool in tools} for tools in (stored, given))
    for name in sorted(old | new):
        if name not in old:
            yield f"tool {name} was added"
        elif name not in new:
            yield f"tool {name} was removed"
        elif old[name] != new[name]:
            yield from (f"tool {name}: {change}" for change in _changes(old[name], new[name]))


def _changes(old_schema: Json, new_schema: Json) -> Iterator[str]:
    old, new = (_Reducer(schema).parameters() for schema in (old_schema, new_schema))
    for name in sorted(old | new):
        if name not in old:
            yield f"parameter {name} ({new[name]}) was added"
        elif name not in new:
            yield f"parameter {name} ({old[name]}) was removed"
        elif old[name] != new[name]:
            yield f"parameter {name} was {old[name]}, is now {new[name]}"


class _Reducer:
    """Writes a schema as a short type expression, such as `optional list[integer]`."""

    def __init__(self, root: Json) -> None:
        self.root = root
        self.inside: list[str] = []

    def parameters(self) -> dict[str, str]:
        return self.fields(self.root)

    def fields(self, schema: Json) -> dict[str, str]:
        required = schema.get("required", ())
        return {
            name: ("" if name in required else "optional ") + self.type(child)
            for name, child in sorted(schema.get("properties", {}).items())
        }

    def type(self, schema: Any) -> str:
        if not isinstance(schema, dict):
            return "any"
        if "$ref" in schema:
            return self.referenced(schema["$ref"])
        if "enum" in schema or "const" in schema:
            return " | ".join(sorted(map(dumps, schema.get("enum") or [schema.get("const")])))
        if "allOf" in schema:
            return " & ".join(sorted(map(self.type, schema["allOf"])))
        options = schema.get("anyOf") or schema.get("oneOf")
        if isinstance(schema.get("type"), list):
            options = [{**schema, "type": name} for name in schema["type"]]
        if options:
            if {"type": "number"} in options:  # a Decimal, whose pattern depends on pydantic's version
                options = [{k: v for k, v in option.items() if k != "pattern"} for option in options]
            return " | ".join(sorted(set(map(self.type, options))))
        bounds = ", ".join(f"{key}={schema[key]}" for key in _BOUNDS if key in schema)
        return self.plain(schema) + (f"({bounds})" if bounds else "")

    def plain(self, schema: Json) -> str:
        if "properties" in schema:
            return "{" + ", ".join(f"{name}: {kind}" for name, kind in self.fields(schema).items()) + "}"
        if schema.get("type") == "object":
            return f"dict[{self.type(schema.get('additionalProperties'))}]"
        if schema.get("type") == "array":
            return f"list[{', '.join(map(self.type, schema.get('prefixItems') or [schema.get('items')]))}]"
        return str(schema.get("type", "any"))

    def referenced(self, reference: str) -> str:
        if reference in self.inside:
            return "itself"
        target: Any = self.root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        self.inside.append(reference)
        try:
            return self.type(target)
        finally:
            self.inside.pop()
