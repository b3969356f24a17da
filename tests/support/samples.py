"""Small files of each medium."""

import io
import wave

from PIL import Image


def picture(format="PNG", color="red", **options):
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), color).save(buffer, format, **options)
    return buffer.getvalue()


def _silence():
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(160))
    return buffer.getvalue()


PNG = picture()
PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
WAV = _silence()
MP4 = b"\x00\x00\x00\x18ftypisom\x00\x00\x02\x00isomiso2" + bytes(64)
