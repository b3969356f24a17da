"""Turns what users attach into `Media`. A URL is passed on to the provider, never fetched here."""

import base64
import io
import mimetypes
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable
from urllib.parse import urlsplit

from pixagent.errors import InvalidInput
from pixagent.messages import Media
from pixagent.values import clean

MAX_BYTES = 100 * 2**20
_URL_SCHEMES = ("http://", "https://", "gs://", "s3://")
_TEXT_TYPES = ("application/json", "application/xml", "application/yaml", "application/toml")
_USUAL_NAMES = {
    "audio/x-wav": "audio/wav",
    "audio/wave": "audio/wav",
    "audio/mp3": "audio/mpeg",
    "audio/x-flac": "audio/flac",
    "image/jpg": "image/jpeg",
}


@runtime_checkable
class PilImage(Protocol):
    """A Pillow image, known by its shape so that Pillow need not be installed."""

    mode: str

    def convert(self, mode: Any) -> Any: ...
    def getbands(self) -> tuple[str, ...]: ...


Attachment: TypeAlias = Media | str | Path | bytes | PilImage


def attach(source: Attachment, *, is_image: bool = False) -> Media:
    """Read a path, bytes, a PIL image or a URL. `is_image` settles the type of a URL that shows none."""
    match source:
        case Media(data=None, url=None):
            raise InvalidInput("Media needs data= or url=.")
        case Media():
            _check_size(len(source.data or b""), source.label)
            return source
        case str() if source.startswith("data:"):
            return _from_bytes(_data_of(source))
        case str() if source.lower().startswith(_URL_SCHEMES):
            return _from_url(clean(source), is_image)
        case str() | Path():
            return _from_file(Path(source).expanduser())
        case bytes() | bytearray():
            return _from_bytes(bytes(source))
        case PilImage():
            return _from_image(source)
    raise InvalidInput(f"Cannot attach a {type(source).__name__}. Pass a path, bytes, a PIL image or a URL.")


def is_text(media: Media) -> bool:
    """Whether this is a text file, which any model can be shown."""
    return media.data is not None and (media.mime_type.startswith("text/") or media.mime_type in _TEXT_TYPES)


def _from_url(url: str, is_image: bool) -> Media:
    mime_type = mimetypes.guess_type(urlsplit(url).path)[0]
    if is_image and not (mime_type or "").startswith("image/"):
        mime_type = "image/jpeg"
    if mime_type is None:
        raise InvalidInput("The URL does not show its file type. Pass Media('application/pdf', url=...).")
    return Media(_USUAL_NAMES.get(mime_type, mime_type), url=url)


def _data_of(url: str) -> bytes:
    try:
        return base64.b64decode(url.partition(";base64,")[2])
    except ValueError as error:
        raise InvalidInput(f"The data: URL does not hold valid base64: {error}.") from error


def _from_file(path: Path) -> Media:
    try:
        _check_size(path.stat().st_size, path.name)
        return _from_bytes(path.read_bytes(), clean(path.name))
    except OSError as error:
        raise InvalidInput(f"Cannot attach {str(path)[:200]!r}: {error.strerror}.") from error


def _from_bytes(data: bytes, name: str | None = None) -> Media:
    _check_size(len(data), name or "The attachment")
    if not data:
        raise InvalidInput(f"{name or 'The attachment'} is empty.")
    mime_type = _type_of(data, name)
    if not mime_type:
        raise InvalidInput(
            f"Cannot tell the file type of {name or 'these bytes'}. Pass Media('text/plain', data=...)."
        )
    return Media(_USUAL_NAMES.get(mime_type, mime_type), data, name=name)


def _type_of(data: bytes, name: str | None) -> str | None:
    """Content outranks the name, since a PNG is often saved as .jpg. Text has no signature to read."""
    import puremagic

    named = mimetypes.guess_type(name)[0] if name else None
    if named and not named.startswith(("image/", "audio/", "video/", "application/pdf")):
        return named
    try:
        return puremagic.from_string(data, mime=True, filename=name) or named
    except puremagic.PureError:
        return named


def _from_image(image: Any) -> Media:
    if image.mode == "F" or image.mode.startswith("I"):  # converting would clip these at 255
        image = image.convert("F")
        low, high = image.getextrema()
        image = image.point(lambda value: (value - low) * (255 / ((high - low) or 1)))
    if image.mode == "La":
        image = image.convert("LA")
    buffer = io.BytesIO()
    image.convert("RGBA" if image.has_transparency_data else "RGB").save(buffer, "PNG")
    return _from_bytes(buffer.getvalue())


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InvalidInput(f"{name} has {size:,} bytes; the limit is {MAX_BYTES:,}. Pass a URL instead.")
