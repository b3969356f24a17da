"""JSON Schema in the subsets that providers take. Whatever a subset leaves out is still checked here."""

from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pixagent.messages import Json
from pixagent.values import dumps

_NOT_STRICT = {"oneOf", "allOf", "uniqueItems", "patternProperties", "prefixItems", "propertyNames"}
_NOT_CLAUDE = {"patternProperties", "prefixItems", "propertyNames"}
_CLAUDE_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "anyOf", "allOf"),
    *("enum", "const", "$ref", "$defs", "title", "description"),
}
_NOT_GEMINI = {"$schema", "discriminator", "exclusiveMinimum", "exclusiveMaximum"}


class _Unfit(Exception):
    """The subset cannot say this without changing which values are allowed."""


def for_openai(schema: Json) -> Json | None:
    """The schema for strict mode, or None if it has no such form."""
    try:
        return _rewritten(schema, _strict)  # type: ignore[no-any-return]
    except _Unfit:
        return None


def for_claude(schema: Json) -> Json | None:
    """The schema with closed objects and its bounds in words, or None if it has no such form."""
    definitions = {name: dumps(child) for name, child in schema.get("$defs", {}).items()}
    uses = {name: [n for n in definitions if f'"#/$defs/{n}"' in text] for name, text in definitions.items()}
    try:
        TopologicalSorter(uses).prepare()
        return _rewritten(schema, _claude)  # type: ignore[no-any-return]
    except (_Unfit, CycleError):
        return None


def for_gemini(schema: Json) -> Json:
    return _rewritten(schema, _gemini)  # type: ignore[no-any-return]


def _rewritten(schema: Any, rule: Callable[[Any], Any]) -> Any:
    """Apply a rule to every schema in a schema, innermost first."""
    if not isinstance(schema, dict):
        return rule(schema)
    node = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            node[key] = {name: _rewritten(child, rule) for name, child in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            node[key] = [_rewritten(child, rule) for child in value]
        elif key in ("items", "additionalProperties") and isinstance(value, dict):
            node[key] = _rewritten(value, rule)
    return rule(node)


def _closed(node: Any, forbidden: set[str]) -> Json:
    """A node that admits only what it lists. `Any` and a free-form dict have no such form."""
    if not isinstance(node, dict) or node.keys() & forbidden:
        raise _Unfit
    if "$ref" in node:
        return {"$ref": node["$ref"]}
    kind = node.get("type")
    is_open = kind == "object" and (node.get("additionalProperties") or "properties" not in node)
    if is_open or (kind == "array" and "items" not in node) or not node.keys() & {"type", "anyOf", "oneOf"}:
        raise _Unfit
    return node | {"additionalProperties": False} if kind == "object" else node


def _strict(node: Any) -> Json:
    strict = {key: value for key, value in _closed(node, _NOT_STRICT).items() if key != "default"}
    if "(?" in strict.get("pattern", ""):
        raise _Unfit
    return strict | {"required": list(strict["properties"])} if "properties" in strict else strict


def _claude(node: Any) -> Json:
    closed = {"anyOf" if key == "oneOf" else key: value for key, value in _closed(node, _NOT_CLAUDE).items()}
    closed.pop("discriminator", None)
    if rest := {key: closed.pop(key) for key in list(closed) if key not in _CLAUDE_KEYWORDS}:
        closed["description"] = f"{closed.get('description', '')} {dumps(rest)}".lstrip()
    return closed


def _gemini(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return {key: node[key] for key in ("$ref", "$defs") if key in node}
    if "const" in node:
        node["enum"] = [node.pop("const")]
    return {key: value for key, value in node.items() if key not in _NOT_GEMINI}
