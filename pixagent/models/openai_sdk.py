"""What OpenAI's two APIs share: the client, and the strict subset of JSON Schema."""

import mimetypes
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, ClassVar

from pixagent.errors import InvalidInput
from pixagent.extras import needs
from pixagent.messages import Json, Media, Text, ToolResult, ToolSpec, Usage
from pixagent.models.posting import PostingModel
from pixagent.models.repair import wire_name

_NOT_STRICT = {"oneOf", "allOf", "uniqueItems", "patternProperties", "prefixItems", "propertyNames"}


class OpenAIBase(PostingModel):
    vendor: ClassVar[str | None] = "openai"
    request_options = {"security": {"bearer_auth": True}}  # noqa: RUF012

    def import_sdk(self) -> ModuleType:
        with needs("openai"):
            import openai
        return openai

    def connect(self, asynchronous: bool) -> Any:
        options: Json = {"api_key": self._api_key, "base_url": self.base_url}
        if self.base_url:  # whoever runs that server must not get OpenAI's credentials
            omitted = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), self.sdk.omit)
            options |= {"api_key": self._api_key or "none", "default_headers": omitted}
        client_cls = self.sdk.AsyncOpenAI if asynchronous else self.sdk.OpenAI
        try:
            return client_cls(**options, timeout=self.sdk.Timeout(self.timeout, connect=10), max_retries=0)
        except self.sdk.OpenAIError as error:
            raise InvalidInput(
                f"{self.name} has no key. Set OPENAI_API_KEY, or pass {type(self).__name__}(api_key=...)."
            ) from error


def function_of(tool: ToolSpec) -> Json:
    return {"name": wire_name(tool.name), "description": tool.description, "parameters": tool.parameters}


def content_of(parts: Sequence[Text | Media], encode: Callable[[Text | Media], Json]) -> str | list[Json]:
    """Plain text where that is all there is, since some servers take nothing else."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    return "\n\n".join(texts) if len(texts) == len(parts) else [encode(part) for part in parts]


def file_name(media: Media) -> str:
    return media.name or f"attachment{mimetypes.guess_extension(media.mime_type) or ''}"


def result_text(result: ToolResult) -> str:
    """Neither API has a flag for a failed call."""
    return f"Error: {result.text}" if result.is_error else result.text


def usage_of(usage: Json | None, sent: str, received: str) -> Usage | None:
    """Token counts, given the API's words for the two directions."""
    if not usage:
        return None
    inputs, outputs = (usage.get(f"{word}_tokens_details") or {} for word in (sent, received))
    return Usage(
        usage.get(f"{sent}_tokens") or 0,
        usage.get(f"{received}_tokens") or 0,
        inputs.get("cached_tokens") or 0,
        inputs.get("cache_write_tokens") or 0,
        outputs.get("reasoning_tokens") or 0,
    )


def output_format(schema: Json) -> Json:
    """An output schema, made strict unless that would change what it allows."""
    try:
        return {"name": "output", "schema": _strict(schema), "strict": True}
    except ValueError:
        return {"name": "output", "schema": schema, "strict": False}


def _strict(schema: Any) -> Json:
    if not isinstance(schema, dict) or schema.keys() & _NOT_STRICT or "(?" in schema.get("pattern", ""):
        raise ValueError
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    strict = {key: value for key, value in schema.items() if key != "default"}
    for key in schema.keys() & {"properties", "$defs"}:
        strict[key] = {name: _strict(child) for name, child in schema[key].items()}
    if "anyOf" in schema:
        strict["anyOf"] = [_strict(child) for child in schema["anyOf"]]
    elif "type" not in schema:
        raise ValueError
    elif schema["type"] == "array":
        strict["items"] = _strict(schema.get("items"))
    elif schema["type"] == "object":
        if schema.get("additionalProperties") or "properties" not in schema:
            raise ValueError
        strict |= {"required": list(schema["properties"]), "additionalProperties": False}
    return strict
