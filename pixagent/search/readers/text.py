"""Plain text and Markdown."""

import re
from collections.abc import Iterator
from unicodedata import normalize

from pixagent.extras import needs
from pixagent.search.readers.sections import File, Outline, Section, Unreadable
from pixagent.values import clean

# What editors and spreadsheets save. Rarer encodings would only add wrong guesses.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "iso-8859-1", "mac-roman"),
    *(f"cp125{digit}" for digit in range(8)),
    *("cp874", "koi8-r", "cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
_CERTAIN, _LIKELY = 0.8, 0.1
_GARBLED = re.compile("[a-z]Ã[\xa1-\xbf]|â€[™œ“”]")  # UTF-8's accents and quotes, read a byte at a time
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FRONT_MATTER = re.compile(r"---\n[\w-]+:.*?\n---\n", re.DOTALL)


def decoded(file: File) -> str:
    return _tidy(file.data.decode() if file.is_unicode else _guessed(file))


def _guessed(file: File) -> str:
    """The library's guess, or a refusal where a wrong one would pass unnoticed."""
    with needs("knowledge"):
        import chardet

    guess = chardet.detect(file.data, max_bytes=len(file.data) + 1, include_encodings=_ENCODINGS)
    if guess["encoding"] is None and guess["mime_type"] != "application/octet-stream":
        raise Unreadable(f"It is {guess['mime_type']}, not text. Export it as text, CSV, HTML, PDF or .docx.")
    found = guess["encoding"] or "utf-8"
    encoding = found if guess["confidence"] >= _CERTAIN else file.encoding or found
    try:
        text = file.data.decode(encoding)
    except UnicodeDecodeError as error:
        line = file.data.count(b"\n", 0, error.start) + 1
        raise Unreadable(
            f"Line {line} is not text in {encoding}. If the file is text, save it as UTF-8."
        ) from error
    if not encoding.lower().startswith("utf") and (garbled := _GARBLED.search(text)):
        line = text.count("\n", 0, garbled.start()) + 1
        raise Unreadable(f"Line {line} is UTF-8, but other lines are not. Save the whole file as UTF-8.")
    if not file.encoding and guess["confidence"] < _LIKELY and text != file.data.decode("cp1252", "replace"):
        raise Unreadable(
            "It is not UTF-8, and has too little text to tell its encoding by. Save it as UTF-8, or pass "
            f"encoding=, such as 'cp1252' or {found.lower()!r}."
        )
    return text


def _tidy(text: str) -> str:
    """Text without what only its program put there: other line ends, trailing spaces, colour codes."""
    text = _COLOUR.sub("", clean(text).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " "))
    return "\n".join([line.rstrip(" ") for line in normalize("NFC", text).split("\n")])


def read_text(file: File) -> Iterator[Section]:
    yield Section(decoded(file))


def read_markdown(file: File) -> Iterator[Section]:
    """The Markdown stays as it is written. The parser only finds its headings."""
    from markdown_it import MarkdownIt

    text, outline = decoded(file), Outline()
    if front := _FRONT_MATTER.match(text):  # its last line would pass for a heading's underline
        outline.write(front[0])
        text = text[front.end() :]
    lines, start = text.split("\n"), 0
    tokens = MarkdownIt().disable("inline").parse(text)
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            outline.write("\n".join(lines[start : token.map[0]]))
            outline.heading(int(token.tag[1]), tokens[index + 1].content)
            start = token.map[1]
    outline.write("\n".join(lines[start:]))
    yield from outline.sections()
