"""Picks the display for an object."""

from html import escape


def page(shown: object) -> str:
    return f"<pre>{escape(repr(shown))}</pre>"
