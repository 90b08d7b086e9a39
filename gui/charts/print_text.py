"""Text for print: fonts that have its characters, and its width in points."""

import contextlib
import functools
import logging
import re
from collections.abc import Iterator

from matplotlib import font_manager, rcParams
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path

from ...core.system.figures import printable

USUAL_FONT = "DejaVu Sans"  # Matplotlib brings it along.
# Tried first, since a Japanese font draws some Chinese characters as no Chinese reader writes them.
_CHINESE = ("Microsoft YaHei", "PingFang SC", "Hiragino Sans GB", "Noto Sans CJK SC", "Source Han Sans SC")
_WORD = re.compile(r"[\u2e80-\uffef]\s*|[^\s\u2e80-\uffef]{1,40}\s*")  # Chinese may break anywhere.

# It warns of each font that has no bold.
logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)


@functools.cache
def _families() -> list[str]:
    """Matplotlib's list of fonts is made once, so those that were installed since are added to it here."""
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # a font that it cannot read
            fontManager.addfont(path)
    names = {font.name for font in fontManager.ttflist if not re.match(r"\.?Last ?Resort", font.name)}
    return sorted(names, key=lambda name: (name not in _CHINESE, "Mono" in name, "Serif" in name, name))


def _lacking(family: str, characters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(font_manager.findfont(FontProperties(family=[family])))
    except (OSError, RuntimeError):
        return characters
    return {character for character in characters if not font.get_char_index(ord(character))}


def fonts_for(text: str) -> list[str]:
    """The usual font, then installed ones that have the characters of `text` that it lacks."""
    fonts, missing = [USUAL_FONT], _lacking(USUAL_FONT, set(clean(text)))
    for family in _families() if missing else ():
        if missing and (left := _lacking(family, missing)) != missing:
            fonts, missing = [*fonts, family], left
    return fonts


def clean(text: str) -> str:
    return " ".join(printable(text).split())


@functools.lru_cache(4096)
def _width(text: str, size: float, bold: bool, fonts: tuple[str, ...]) -> float:
    font = FontProperties(family=list(fonts), size=size, weight="bold" if bold else "normal")
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def width(text: str, size: float, bold: bool = False) -> float:
    return _width(text, size, bold, tuple(rcParams["font.family"])) if text else 0


def elided(text: str, size: float, room: float) -> str:
    """`text`, with as much of its middle left out as it takes to fit `room`."""
    whole = text = clean(text)
    while (needed := width(text, size)) > room and len(text) > 5:
        half = max(2, min(int(len(text) * room / needed), len(text) - 2) // 2)
        text = f"{whole[:half]}…{whole[-half:]}"
    return text


def wrapped(text: str, size: float, room: float, bold: bool = False) -> Iterator[str]:
    line, used, space = "", 0.0, 0.34 * size
    for word in _WORD.findall(clean(text)):
        needed = width(word.rstrip(), size, bold)
        if line and used + needed > room:
            yield line.rstrip()
            line, used = "", 0.0
        line, used = line + word, used + needed + space * word.endswith(" ")
    if line:
        yield line.rstrip()
