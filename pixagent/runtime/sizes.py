"""Estimates of tokens. Every model counts its own way, so these lean high for English prose."""

from collections.abc import Iterable

from pixagent.messages import Media, Message, Part, ToolCall, ToolResult
from pixagent.values import as_text

_BYTES_A_TOKEN = 3.5
_FRAMING = 4
_PICTURE = 1_500
_MEDIA_BYTES_A_TOKEN = 100


def tokens_in(text: str) -> int:
    return _FRAMING + int(len(text.encode()) / _BYTES_A_TOKEN)


def tokens_of(messages: Iterable[Message]) -> int:
    return sum(_tokens(part) for message in messages for part in message.parts)


def clipped(text: str, tokens: int) -> str:
    return text.encode()[: int(tokens * _BYTES_A_TOKEN)].decode(errors="ignore")


def _tokens(part: Part) -> int:
    match part:
        case Media(mime_type, data) if data and mime_type.startswith("text/"):
            return int(len(data) / _BYTES_A_TOKEN)
        case Media(mime_type, data) if data and not mime_type.startswith("image/"):
            return max(_PICTURE, len(data) // _MEDIA_BYTES_A_TOKEN)
        case Media():
            return _PICTURE
        case ToolCall():
            return tokens_in(part.name + as_text(part.arguments))
        case ToolResult():
            return tokens_in(part.text) + sum(map(_tokens, part.media))
    return tokens_in(part.text)
