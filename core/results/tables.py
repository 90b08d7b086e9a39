"""Rows as CSV, JSON and Markdown."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from ..system.decoding import encode
from ..system.figures import printable

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
# Only what Markdown could act on is escaped, so that Q4_K_M and C:\models read well in a terminal.
_MARKUP = re.compile(
    r"""[|*`>]
    | <(?=.*>) | ~(?=.*~) | \$(?=.*\$)  # the start of a tag, a deletion or a formula
    | (?<![^\W_])_ | _(?![^\W_])        # an underscore that is not inside a word
    | (?<=\])\( | &(?=\#?\w+;)          # a link's address, and an entity
    | \\(?![^\W_])                      # a backslash that would escape what follows
    """,
    re.VERBOSE,
)


def to_json(value: object) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(json.loads(encode(value), parse_constant=lambda _: None))


def _markdown_text(cell: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(cell.split())))


def _cell(value: object) -> object:
    if isinstance(value, Mapping | list | tuple):
        return to_json(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, str) and value.startswith(FORMULA_STARTS):
        return "'" + value  # A spreadsheet keeps it as text; a reader drops one leading apostrophe.
    return value


def to_csv(columns: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    """None is an empty cell, and a list or mapping is JSON."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(columns)
    writer.writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def to_markdown(columns: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str] = ()) -> str:
    """A table that also lines up in a terminal. The columns named in `right` are aligned that way."""
    table = [list(map(_markdown_text, row)) for row in (columns, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    layout = [(width, name in right) for width, name in zip(widths, columns, strict=True)]
    table.insert(1, ["-" * (width - 1) + (":" if to_right else "-") for width, to_right in layout])

    def line(row: list[str]) -> str:
        cells = zip(row, layout, strict=True)
        return " | ".join(f"{cell:{'>' if to_right else '<'}{width}}" for cell, (width, to_right) in cells)

    return "".join(f"| {line(row)} |\n" for row in table)
