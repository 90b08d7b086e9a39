"""Says from a CPU kernel's assembly whether the compiler vectorised its loops."""

import re
from collections.abc import Sequence

from ..backend.instructions import classify, inner_loops, split
from .listing import CodeListing

# Arithmetic on floats, and the integer dot products. Vectors of addresses or of copies do not count.
_ARITHMETIC = re.compile(
    r"v?(add|sub|mul|div|sqrt|min|max|fn?m(add|sub)\d*)[ps][sdh]$|v?pmadd|vpdp"
    r"|f(add|sub|n?mul|div|sqrt|min|max|n?madd|n?msub|ml[as])|[su]dot"
)
_REGISTER_BITS = {"zmm": 512, "ymm": 256}


def _arithmetic(loop: Sequence[str]) -> list[str]:
    return [line for line in loop if _ARITHMETIC.match(split(line)[0])]


def _vector_bits(loop: Sequence[str], language: str) -> int:
    """The width of the widest vector that it computes on; 0 if it computes on none."""
    packed = " ".join(line for line in _arithmetic(loop) if classify(line, language).vector)
    return next((bits for name, bits in _REGISTER_BITS.items() if name in packed), 128) if packed else 0


def _computing_loops(listing: CodeListing) -> list[tuple[int, str, int]]:
    """The vector width, function and first line of each inner loop that does arithmetic."""
    return [
        (_vector_bits(body, listing.language), name, loop.start)
        for name, lines in listing.assembly.items()
        for loop in inner_loops(lines, listing.language)
        if _arithmetic(body := lines[loop.start : loop.stop])
    ]


def main_loop(listing: CodeListing) -> tuple[str, int] | None:
    """The function and line at which the first of the loops with the widest vectors begins."""
    loops = _computing_loops(listing)
    return max(loops, key=lambda loop: loop[0])[1:] if loops else None


def verdict(listing: CodeListing) -> str:
    """Empty if there is no assembly."""
    if not listing.assembly:
        return ""
    widths = [bits for bits, *_ in _computing_loops(listing)]
    if not widths:
        return "No inner loop does arithmetic on floats, so the work may be in a library that it calls."
    if not (widest := max(widths)):
        return (
            "Not vectorised: its inner loops compute one value at a time. The usual causes are a sum that "
            "may not be reordered without fastmath, and elements that are not neighbours in memory."
        )
    said = f"Vectorised: an inner loop computes on {widest}-bit vectors, {widest // 32} f32 values at a time."
    if scalar := widths.count(0):
        some = "1 is" if scalar == 1 else f"{scalar} are"
        said += f" Of its {len(widths)} inner loops, {some} scalar: for leftover elements, or not vectorised."
    return said
