"""Makes sense of whatever a tool returns."""

import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from pixagent.errors import InvalidInput
from pixagent.media import PilImage, attach
from pixagent.messages import Media
from pixagent.values import MAX_ITEMS, jsonable, limited


def drained(value: object) -> object:
    """A generator's items. Its body is the tool's work, and may raise like any tool."""
    return limited(value) if isinstance(value, Iterator) else value


async def a_drained(value: Any) -> object:
    if inspect.isawaitable(value):
        value = await value
    if not isinstance(value, AsyncIterator):
        return drained(value)
    items = []
    async for item in value:
        items.append(item)
        if len(items) > MAX_ITEMS:
            break
    return limited(items)


def split_media(value: object) -> tuple[Any, tuple[Media, ...]]:
    """A result as JSON, and the images or other `Media` in it, each of which leaves a marker behind."""
    media: list[Media] = []

    def set_aside(item: Any) -> str | None:
        is_image = type(item).__module__.startswith("PIL.") and isinstance(item, PilImage)
        if not is_image and not isinstance(item, Media):
            return None
        try:
            media.append(attach(item))
        except InvalidInput as error:
            return f"[An attachment that could not be kept: {error}]"
        return f"[Attachment {len(media)}: {media[-1].label}]"

    return jsonable(value, set_aside), tuple(media)
