"""The pieces that every display is made of. Whatever is not `Markup` is escaped on its way in.

Styles are inline, since notebooks strip style sheets. Text keeps the page's colour and tints are
translucent, so that both suit a light theme and a dark one.
"""

from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from markupsafe import Markup

from pixagent.messages import Media
from pixagent.store.cells import brief, printable
from pixagent.store.rows import extent

T = TypeVar("T")

BLUE, GREEN, AMBER, GREY = "#4285f4", "#2fa866", "#e0932b", "#888888"
BLUE_TINT, GREY_TINT, RED_TINT = "rgba(66,133,244,.16)", "rgba(128,128,128,.13)", "rgba(234,67,53,.2)"
MONO = "font-family:monospace;font-size:12px"
IMAGE_BYTES = 8 * 2**20
_WRAP = "white-space:pre-wrap;overflow-wrap:break-word"
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def tag(name: str, *content: str, style: str = "", **attributes: object) -> Markup:
    given = [
        Markup(' {}="{}"').format(key, value)
        for key, value in {"style": style, **attributes}.items()
        if value
    ]
    return Markup("<{0}{1}>{2}</{0}>").format(name, Markup().join(given), Markup().join(content))


def frame(*content: str) -> str:
    """The classes keep MathJax from reading what stands between two dollar signs as a formula."""
    classes = {"class": "pixagent tex2jax_ignore mathjax_ignore"}
    return str(tag("div", *content, style="font-size:13px;line-height:1.45;text-align:left", **classes))


def words(text: str, limit: int, style: str = "") -> Markup:
    """Someone's text, cut to a length."""
    return tag("div", printable(brief(text, limit)), style=f"{_WRAP};{style}".rstrip(";"))


def muted(text: str) -> Markup:
    return tag("div", printable(text), style="opacity:.7;font-size:12px;margin:2px 0") if text else Markup()


def heading(title: str, facts: str) -> Markup:
    return tag(
        "div", tag("b", printable(title), style="font-size:15px"), muted(facts), style="margin-bottom:6px"
    )


def badge(text: str, tint: str = GREY_TINT) -> Markup:
    style = f"background:{tint};border-radius:4px;padding:1px 6px;margin-right:4px;white-space:nowrap"
    return tag("span", printable(text), style=style) + " " if text else Markup()


def folded(summary: str, *content: str) -> Markup:
    return tag("details", tag("summary", summary, style="cursor:pointer;display:list-item"), *content)


def first(items: Sequence[T], most: int, noun: str, draw: Callable[[T], Markup]) -> list[Markup]:
    """The first few, and a note if there are more."""
    note = [muted(extent(len(items), most, noun))] if len(items) > most else []
    return [*map(draw, items[:most]), *note]


def cell(*content: str, style: str = "", name: str = "td") -> Markup:
    return tag(name, *content, style=f"text-align:left;vertical-align:top;{style}".rstrip(";"))


def table(headers: Sequence[str], rows: Iterable[Iterable[Markup]], style: str = "") -> Markup:
    """Headers that are not cells yet become cells."""
    cells = [text if isinstance(text, Markup) else cell(printable(text), name="th") for text in headers]
    body = tag("tbody", *(tag("tr", *row) for row in rows))
    drawn = tag("table", tag("thead", tag("tr", *cells)), body, style=f"margin:0;table-layout:auto;{style}")
    return tag("div", drawn, style="overflow-x:auto")


def image(mime_type: str, data: bytes, alt: str, style: str) -> Markup:
    return Markup('<img src="data:{};base64,{}" alt="{}" style="{}">').format(
        mime_type, b64encode(data).decode(), printable(alt), style
    )


class Gallery:
    """Embeds images until a display has its fill. Other media is named, and no URL is ever fetched."""

    def __init__(self) -> None:
        self._room = IMAGE_BYTES

    def show(self, media: Sequence[Media]) -> Markup:
        return tag("div", *first(media, 20, "file", self._one), style="margin-top:4px") if media else Markup()

    def _one(self, item: Media) -> Markup:
        if item.mime_type not in _IMAGE_TYPES or not item.data or len(item.data) > self._room:
            return badge(brief(item.url or item.label, 80))
        self._room -= len(item.data)
        style = "max-height:160px;max-width:100%;border-radius:4px;margin:0 4px 0 0"
        return image(item.mime_type, item.data, brief(item.label, 80), style)
