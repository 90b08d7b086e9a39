"""Styled pieces of text that remember where in the transcript they came from. It has no Qt."""

import enum
from typing import NamedTuple

LINE_BREAK = "\u2028"
"""Starts a new line within a paragraph."""


class Style(enum.Flag):
    PLAIN = 0
    BOLD = enum.auto()
    ITALIC = enum.auto()
    STRUCK = enum.auto()
    CODE = enum.auto()
    HEADING = enum.auto()
    MUTED = enum.auto()
    FOLD = enum.auto()  # a click on it shows or hides a reply's thinking


class Paragraph(NamedTuple):
    gap: int = 8  # pixels above it
    depth: int = 0  # of the lists and quotations that it is in
    bullet: str = ""  # hangs to the left of its first line
    shaded: bool = False


class Maker(NamedTuple):
    backend: str
    provisional: bool


class Span(NamedTuple):
    text: str
    source: int  # the place in the transcript of its first character, or near which it was added
    style: Style = Style.PLAIN
    opens: Paragraph | None = None  # the paragraph that it starts
    added: bool = False  # by the view, as a bullet is: no token made it
    maker: Maker | None = None

    def part(self, start: int, stop: int | None = None) -> "Span":
        return self._replace(
            text=self.text[start:stop], source=self.source + start, opens=None if start else self.opens
        )
