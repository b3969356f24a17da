"""Small real files of the types that Knowledge reads."""

import io

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def picture(colour="red", kind="PNG"):
    stream = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(stream, kind)
    return stream.getvalue()


def _names(**values):
    return DictionaryObject(
        {NameObject(f"/{key}"): NameObject(v) if isinstance(v, str) else v for key, v in values.items()}
    )


def pdf(*pages, **encryption):
    """A page is a text, or None for one that is only a picture."""
    writer, stream = PdfWriter(), io.BytesIO()
    for text in pages:
        if text is None:
            writer.append(io.BytesIO(picture(kind="PDF")))
            continue
        page, contents = writer.add_blank_page(612, 792), DecodedStreamObject()
        font = _names(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        page[NameObject("/Resources")] = _names(Font=_names(F=font))
        lines = "".join(f"({line}) Tj T* " for line in text.splitlines())
        contents.set_data(f"BT /F 10 Tf 12 TL 50 750 Td {lines}ET".encode())
        page.replace_contents(contents.flate_encode())
    if encryption:
        writer.encrypt(algorithm="AES-128", **encryption)
    writer.write(stream)
    return stream.getvalue()
