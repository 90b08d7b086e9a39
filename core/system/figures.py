"""Formats numbers and names for display. What was not measured is a dash."""

import math
import re

DASH = "–"
_BYTE_RATES = (" B/s", " kB/s", " MB/s", " GB/s", " TB/s")
_FLOP_RATES = (" FLOP/s", " kFLOP/s", " MFLOP/s", " GFLOP/s", " TFLOP/s", " PFLOP/s")
# Controls other than tab and line feed, overrides of the writing direction, and what XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff\ufffe\uffff]")


def number(value: float | None) -> str:
    """Three significant digits, or every digit before the point."""
    if value is None or not math.isfinite(value):
        return DASH
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{max(0, 2 - exponent) if value else 0}f}"


def _in_units(value: float | None, units: tuple[str, ...], short: bool) -> str:
    if value is None:
        return DASH
    step = sum(value >= 999.5 * 1000**power for power in range(len(units) - 1))
    scaled: float = value / 1000**step
    return (f"{scaled:.3g}" if short and scaled < 1000 else number(scaled)) + units[step]


def duration(us: float | None, short: bool = False) -> str:
    return _in_units(us, (" µs", " ms", " s"), short)


def size(nbytes: float | None) -> str:
    return _in_units(nbytes, (" B", " kB", " MB", " GB", " TB"), True)


def count(value: float | None) -> str:
    return _in_units(value, ("", "k", "M", "B"), True)


def _rate(giga: float | None, units: tuple[str, ...], short: bool) -> str:
    if giga is None or not math.isfinite(giga):
        return DASH
    return _in_units(giga * 1e9, units, short)


def bandwidth(gb_s: float | None, short: bool = False) -> str:
    """In the unit that suits it, such as 512 MB/s or 4.20 TB/s."""
    return _rate(gb_s, _BYTE_RATES, short)


def flop_rate(gflop_s: float | None, short: bool = False) -> str:
    """In the unit that suits it, such as 1.19 MFLOP/s or 51.0 TFLOP/s."""
    return _rate(gflop_s, _FLOP_RATES, short)


def percent(share: float | None) -> str:
    if share is None:
        return DASH
    return f"{share:.0%}" if share >= 0.0995 or not share else f"{100 * share:.2g}%"


def printable(text: str) -> str:
    """`text`, with a replacement character for each that could steer a terminal or break an SVG file."""
    return _UNPRINTABLE.sub("\ufffd", text)


def model_name(name: str, random: bool | None) -> str:
    return f"{name} (random weights)" if random and "random" not in name else name
