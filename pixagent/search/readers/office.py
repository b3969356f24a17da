"""PDF and Word. Both are compressed inside, so a small file may unpack to any size."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from pixagent.extras import needs
from pixagent.messages import Media
from pixagent.search.readers.html import sections_of
from pixagent.search.readers.sections import File, Section, Unreadable

MAX_PAGES = 10_000
MAX_PAGE_BYTES = 20 * 2**20
MAX_UNPACKED_BYTES = 40 * 2**20  # the parser takes about 50 times as much memory
_WORD_STYLES = "p.Title => h1:fresh\ncomment-reference => sup"


def read_pdf(file: File) -> Iterator[Section]:
    with needs("knowledge"):
        import pypdf

    reader = pypdf.PdfReader(io.BytesIO(file.data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable("It needs a password. Save a copy without one.")
    if len(reader.pages) > MAX_PAGES:
        raise Unreadable(f"It has {len(reader.pages):,} pages; the limit is {MAX_PAGES:,}. Split it.")
    for number, page in enumerate(reader.pages, 1):
        contents = page.get_contents()
        drawing = b"" if contents is None else contents.get_data()
        if len(drawing) > MAX_PAGE_BYTES:
            raise Unreadable(f"Page {number} unpacks to over {MAX_PAGE_BYTES:,} bytes, which is the limit.")
        if (text := page.extract_text()).strip():
            yield Section(text, page=number)
        elif page.images.keys():
            yield Section("", page=number, scan=_alone(page))


def read_word(file: File) -> Iterator[Section]:
    """Tracked changes count as accepted. Notes and comments are read; page headers and footers are not."""
    with needs("knowledge"):
        import mammoth  # type: ignore[import-untyped]

    stream = io.BytesIO(file.data)
    if not zipfile.is_zipfile(stream):
        raise Unreadable("It is damaged, has a password or is in Word's old format. Save it again as .docx.")
    # zipfile never gives more bytes than an entry declares. Pictures are not opened.
    entries = zipfile.ZipFile(stream).infolist()
    size = sum(entry.file_size for entry in entries if "/media/" not in entry.filename)
    if max([size, *(entry.file_size for entry in entries)]) > MAX_UNPACKED_BYTES:
        raise Unreadable(f"It unpacks to over {MAX_UNPACKED_BYTES:,} bytes, which is the limit. Split it.")
    converted = mammoth.convert_to_html(
        stream,
        style_map=_WORD_STYLES,
        include_embedded_style_map=False,
        convert_image=mammoth.images.img_element(lambda image: {}),
    )
    return sections_of(converted.value)


def _alone(page: Any) -> Media:
    import pypdf

    writer, stream = pypdf.PdfWriter(), io.BytesIO()
    writer.add_page(page)
    writer.write(stream)
    return Media("application/pdf", stream.getvalue(), name="page.pdf")
