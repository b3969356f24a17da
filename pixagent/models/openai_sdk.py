"""What OpenAI's two APIs share: the client, and the parts that both spell alike."""

import mimetypes
import os
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from pixagent.extras import needs
from pixagent.messages import Json, Media, Text, ToolResult, ToolSpec, Usage
from pixagent.models import schemas
from pixagent.models.posting import PostingModel
from pixagent.models.repair import wire_name
from pixagent.models.wire import encoded


class OpenAIBase(PostingModel):
    key_variable = "OPENAI_API_KEY"
    url_variable = "OPENAI_BASE_URL"
    headers_variable = "OPENAI_CUSTOM_HEADERS"
    account_headers = ("OpenAI-Organization", "OpenAI-Project")
    request_options = {"security": {"bearer_auth": True}}  # noqa: RUF012

    def __init__(self, model_id: str, **options: Any) -> None:
        super().__init__(model_id, **options)
        # Any server may speak these APIs and serve any name, at any price.
        self.vendor = None if self.is_third_party else "openai"

    def import_sdk(self) -> ModuleType:
        with needs("openai"):
            import openai
        return openai

    def key_header(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key()}"}

    def connect(self, asynchronous: bool) -> Any:
        options = self.client_options(asynchronous)
        # A key that came from a file often ends with a line break, which this SDK does not strip.
        options["api_key"] = options["api_key"] or os.environ.get(self.key_variable, "").strip() or None
        try:
            return (self.sdk.AsyncOpenAI if asynchronous else self.sdk.OpenAI)(**options)
        except self.sdk.OpenAIError as error:
            raise self.missing_key() from error


def function_of(tool: ToolSpec) -> Json:
    return {"name": wire_name(tool.name), "description": tool.description, "parameters": tool.parameters}


def content_of(parts: Sequence[Text | Media], encode: Callable[[Text | Media], Json]) -> str | list[Json]:
    """Plain text where that is all there is, since some servers take nothing else."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    return "\n\n".join(texts) if len(texts) == len(parts) else [encode(part) for part in parts]


def as_url(media: Media) -> str:
    return (media.url or "") if media.data is None else f"data:{media.mime_type};base64,{encoded(media)}"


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
    strict = schemas.for_openai(schema)
    return {"name": "output", "schema": strict or schema, "strict": strict is not None}
