"""Turns what users attach into `Media`. A URL is passed on to the provider, never fetched here."""

import base64
import io
import mimetypes
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable
from urllib.parse import urlsplit

from pixagent.errors import InvalidInput
from pixagent.messages import Media
from pixagent.values import clean

MAX_BYTES = 100 * 2**20
_URL_SCHEMES = ("http://", "https://", "gs://", "s3://")
_LARGEST_PNG = 3_750_000  # the most that every provider takes
_TEXT_TYPE = re.compile(r"text/.+|application/(x-)?(json|xml|yaml|toml)|.+\+(json|xml)")
_OFFICE = "application/vnd.openxmlformats-officedocument"
_OFFICE_ENTRIES = {
    b"word/document.xml": f"{_OFFICE}.wordprocessingml.document",
    b"xl/workbook.xml": f"{_OFFICE}.spreadsheetml.sheet",
}
_USUAL_NAMES = {
    "audio/x-wav": "audio/wav",
    "audio/wave": "audio/wav",
    "audio/mp3": "audio/mpeg",
    "audio/x-flac": "audio/flac",
    "audio/x-aiff": "audio/aiff",
    "audio/x-m4a": "audio/mp4",
    "application/ogg": "audio/ogg",
    "image/jpg": "image/jpeg",
    "video/avi": "video/x-msvideo",
}


@runtime_checkable
class PilImage(Protocol):
    """A Pillow image, known by its shape so that Pillow need not be installed."""

    mode: str

    def convert(self, mode: Any) -> Any: ...
    def getbands(self) -> tuple[str, ...]: ...


Attachment: TypeAlias = Media | str | Path | bytes | PilImage


def attach(source: Attachment, *, is_image: bool = False) -> Media:
    """Read a path, bytes, a PIL image or a URL. `is_image` says that the caller takes it for a picture."""
    media = _checked(_read(source, is_image))
    if is_image and is_text(media):
        raise InvalidInput(f"image= got text, not a picture: {media.label}. Pass text in attachments=[...].")
    return media


def is_text(media: Media) -> bool:
    """Whether this is a text file, which any model can be shown."""
    return media.data is not None and _is_text_type(media.mime_type)


def _is_text_type(mime_type: str) -> bool:
    return bool(_TEXT_TYPE.fullmatch(mime_type))


def _read(source: Attachment, is_image: bool) -> Media:
    match source:
        case Media():
            return source
        case str() if source.startswith("data:"):
            return _from_bytes(_data_of(source))
        case str() if source.lower().startswith(_URL_SCHEMES):
            return _from_url(source, is_image)
        case str() | os.PathLike():
            return _from_file(Path(source))
        case bytes() | bytearray() | memoryview():
            return _from_bytes(bytes(source))
        case PilImage():
            return _from_image(source)
    raise InvalidInput(f"Cannot attach a {type(source).__name__}. Pass a path, bytes, a PIL image or a URL.")


def _checked(media: Media) -> Media:
    """The same, in the one spelling that models and the store know."""
    data, url, name = media.data, media.url, media.name and clean(str(media.name))
    mime_type = str(media.mime_type).partition(";")[0].strip().lower()
    if not re.fullmatch(r"[\w.+-]+/[\w.+-]+", mime_type, re.ASCII):
        raise InvalidInput(f"Media starts with a type such as 'image/png', not {mime_type[:50]!r}.")
    if not (isinstance(data, bytes) or (data is None and url and isinstance(url, str))):
        raise InvalidInput("Media needs data= as bytes, or url= as a str.")
    media = Media(_USUAL_NAMES.get(mime_type, mime_type), data, url and clean(url), name)
    if data is not None:
        _check_size(len(data), media.label)
        if is_text(media) and not _is_utf8(data):
            raise InvalidInput(f"{media.label} is not in UTF-8. Save it as UTF-8, and attach it again.")
    return media


def _from_url(url: str, is_image: bool) -> Media:
    mime_type = mimetypes.guess_type(urlsplit(url).path)[0]
    if is_image and not (mime_type or "").startswith("image/"):
        mime_type = "image/jpeg"
    if mime_type is None:
        raise InvalidInput("The URL does not show its file type. Pass Media('application/pdf', url=...).")
    return Media(mime_type, url=url)


def _data_of(url: str) -> bytes:
    try:
        return base64.b64decode(url.split(";base64,", 1)[1])
    except (ValueError, IndexError) as error:
        raise InvalidInput("The data: URL does not hold valid base64. Pass the bytes instead.") from error


def _from_file(path: Path) -> Media:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InvalidInput(f"Cannot attach {str(path)[:200]!r}: {reason}.") from error
    return _from_bytes(data, path.name)


def _from_bytes(data: bytes, name: str | None = None) -> Media:
    _check_size(len(data), name or "The attachment")
    if not (mime_type := _type_of(data, name)):
        raise InvalidInput(
            f"Cannot tell the file type of {name or 'these bytes'}. Pass Media('image/png', data=...) "
            "with the right type."
        )
    return Media(mime_type, data, name=name)


def _type_of(data: bytes, name: str | None) -> str | None:
    """Content outranks the name, since a PNG is often saved as .jpg. Text has no signature to read."""
    import puremagic

    named = mimetypes.guess_type(name)[0] if name else None
    if not data.startswith(b"%PDF-") and _is_utf8(data):
        return named if named and _is_text_type(named) else "text/plain"
    if named and not named.startswith(("image/", "audio/", "video/", "application/pdf")):
        return named
    if data.startswith(b"PK"):  # an Office file is a ZIP archive, which only its entries tell from others
        return next((kind for entry, kind in _OFFICE_ENTRIES.items() if entry in data), "application/zip")
    try:
        return puremagic.from_string(data, mime=True, filename=name) or named
    except puremagic.PureError:
        return named


def _is_utf8(data: bytes) -> bool:
    """NUL marks a binary file, or UTF-16."""
    with suppress(UnicodeDecodeError):
        return b"\0" not in data and bool(data.decode())
    return False


def _from_image(image: Any) -> Media:
    """As a PNG, which loses nothing; but as a JPEG if it was one, or if a PNG would be too large."""
    from PIL import ImageOps

    if not all(image.size):
        raise InvalidInput("The image has no pixels.")
    was_jpeg, image = image.format in ("JPEG", "MPO"), ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):  # converting would clip these at 255
        image = image.convert("F")
        low, high = image.getextrema()
        image = image.point(lambda value: (value - low) * (255 / ((high - low) or 1)))
    if image.mode == "La":
        image = image.convert("LA")
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if not was_jpeg:
        png = _saved(image, "png")
        if image.mode == "RGBA" or len(png.data or b"") <= _LARGEST_PNG:
            return png
    return _saved(image, "jpeg", quality=90)


def _saved(image: Any, format: str, **options: int) -> Media:
    image.save(buffer := io.BytesIO(), format, **options)
    return Media(f"image/{format}", buffer.getvalue())


def _check_size(size: int, name: str) -> None:
    if not size:
        raise InvalidInput(f"{name} is empty.")
    if size > MAX_BYTES:
        raise InvalidInput(f"{name} has more than the limit of {MAX_BYTES:,} bytes. Pass a URL instead.")
