"""What differs between two versions of a kernel, in its source and in its machine code."""

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..backend.instructions import is_label
from .listing import CONTROL_COLUMNS, CodeListing

_CONTEXT = 3  # unchanged lines on each side of a change
# A small edit renumbers every register and label after it, which says nothing of what changed.
_NUMBERING = re.compile(r"(?<=%[xyz]mm)\d+|(?<=%r)\w+|(?<=[RPB])\d+|(?<=\b[xwvqsd])\d+|\.?L(BB|_x_)[\d_]+")


class Change(NamedTuple):
    mark: Literal["+", "-", " ", "…"]  # The last stands for unchanged lines that are left out.
    line: int = 0  # in the earlier lines if it was removed, and otherwise in the later ones


def changes(before: Sequence[str], after: Sequence[str]) -> list[Change]:
    """Empty if they are the same."""
    found: list[Change] = []
    for group in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT):
        found += [Change("…")] * bool(found)
        for tag, first, last, start, end in group:
            found += [Change("-", index) for index in range(first, last) if tag != "equal"]
            found += [Change(" " if tag == "equal" else "+", index) for index in range(start, end)]
    return found


def machine_lines(listing: CodeListing, with_controls: bool = False) -> list[str]:
    """All of its functions, one after another."""
    if not with_controls:
        return [line for lines in listing.functions().values() for line in lines if line != "NOP"]

    def controls(columns: Sequence[str]) -> Iterator[str]:
        return (f"{name.lower()} {one}" for name, one in zip(CONTROL_COLUMNS, columns, strict=True) if one)

    return [f"{one.text}  [{', '.join(controls(one.control.columns()))}]" for one in listing.instructions]


def machine_changes(before: Sequence[str], after: Sequence[str]) -> list[Change]:
    """Instructions that differ only in the numbers of their registers and labels count as the same."""
    return changes(*([_NUMBERING.sub("", line) for line in lines] for lines in (before, after)))


def instruction_count(lines: Sequence[str]) -> int:
    return sum(not is_label(line) for line in lines)
