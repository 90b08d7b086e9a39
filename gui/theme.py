"""Colours: one a backend and one a stage, the same everywhere, in a light and a dark scheme."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from PySide6.QtGui import QColor

# name: (on light, on dark). Neighbours differ in lightness too, so they stay apart without red or green.
_BACKENDS = {
    "numpy": ("#7c828e", "#7f8ba0"),
    "cpu-naive": ("#e69f00", "#ffd04f"),
    "threads-condvar": ("#c8500a", "#ee7733"),
    "cpu": ("#5ab5ed", "#8fcbfd"),
    "threads": ("#1f5fd0", "#3483f9"),
    "cuda-naive": ("#e293c1", "#f6a7ce"),
    "cuda-cublas": ("#882255", "#bc4378"),
    "cuda": ("#009e73", "#33d6a0"),
    "cuda-persistent": ("#3b2394", "#b195ff"),
    "llama-bench": ("#30343c", "#e7eaf0"),
}
# For a user's own backends.
_SPARE = (("#8a8f1c", "#c9d14a"), ("#0b7f8c", "#45cfdc"), ("#8c5a2b", "#c99a6b"), ("#d6284b", "#ff6b86"))

# In the order of a bar. Matmuls are blue, the other arithmetic warm or green, and overheads pink or grey.
STAGE_COLOURS = {
    "qkv": "#9fd0f5",
    "out": "#2a6fbb",
    "gate_up": "#5fa8e6",
    "down": "#234f94",
    "logits": "#c3c4f7",
    "attention": "#ee9b1f",
    "sample": "#f2dd66",
    "embed": "#14664f",
    "norm": "#3fb896",
    "rope": "#b5e6cf",
    "swiglu": "#8b983e",
    "copy_in": "#b12d1c",
    "copy_out": "#f4aba0",
    "launch": "#8a3b7c",
    "wait": "#d28cca",
    "other": "#8b8e97",
}


@dataclass(frozen=True)
class Theme:
    dark: bool
    window: str
    card: str
    raised: str  # a button under the pointer, a selected row
    border: str
    text: str
    muted: str
    faint: str  # what is disabled
    accent: str
    on_accent: str
    trouble: str
    sensors: Mapping[str, str]

    def backend(self, backend: str) -> str:
        spare = _SPARE[zlib.crc32(backend.encode(errors="replace")) % len(_SPARE)]
        return _BACKENDS.get(backend, spare)[self.dark]


LIGHT = Theme(
    dark=False,
    window="#f2f4f7",
    card="#ffffff",
    raised="#e8ecf2",
    border="#d9dee6",
    text="#1b2230",
    muted="#5c6678",
    faint="#9aa2b0",
    accent="#2458d3",
    on_accent="#ffffff",
    trouble="#c2371f",
    sensors={"cpu": "#1b2230", "gpu": "#009e73", "memory": "#8a6fe0", "power": "#d57a00"},
)
DARK = Theme(
    dark=True,
    window="#101319",
    card="#191d26",
    raised="#272d3a",
    border="#2e3543",
    text="#e7eaf0",
    muted="#9ba5b6",
    faint="#5f6878",
    accent="#7aa5ff",
    on_accent="#0d1424",
    trouble="#ff8a70",
    sensors={"cpu": "#e7eaf0", "gpu": "#2fd6a3", "memory": "#a58cff", "power": "#f5a742"},
)

_current = LIGHT


def current() -> Theme:
    return _current


def use(theme: Theme) -> None:
    global _current
    _current = theme


def faded(colour: str, opacity: float) -> QColor:
    result = QColor(colour)
    result.setAlphaF(opacity)
    return result


def ink_on(colour: str) -> str:
    """The text colour that can be read on `colour`."""
    red, green, blue = (int(colour[start : start + 2], 16) for start in (1, 3, 5))
    return LIGHT.text if 0.299 * red + 0.587 * green + 0.114 * blue > 135 else "#ffffff"
