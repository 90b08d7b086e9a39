"""Reads a Matrix Market file. SciPy reads `0,75` as 0 and says nothing, so each line is checked first."""

import gzip
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from ..text.files import decode, read_text

_HEADER = re.compile(
    r"\s*%%?MatrixMarket +matrix +(coordinate|array) +([\w-]+) +([\w-]+) *$", re.IGNORECASE | re.MULTILINE
)
_INDEX = r"\+?[0-9]++"
_REAL = r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eEdD][+-]?[0-9]++)?"
_VALUES = {
    "real": (_REAL, "one number such as 0.75 or 1.5e2"),
    "double": (_REAL, "one number such as 0.75 or 1.5e2"),
    "integer": (r"[+-]?[0-9]++", "one whole number"),
    "unsigned-integer": (_INDEX, "one whole number"),
    "pattern": ("", "no value"),
}
_SPACES = str.maketrans("\t\N{NO-BREAK SPACE}", "  ")
_FOR_SCIPY = str.maketrans("dD", "ee", "+")  # D is Fortran's exponent


def read_matrix_market(path: Path) -> Any:
    """A real array, sparse or dense. A `ValueError` says what is wrong with the file."""
    if path.suffix.lower() == ".gz":
        text = decode(gzip.decompress(path.read_bytes()), path.name)
    else:
        text = read_text(path, most_bytes=None)
    if not (header := _HEADER.match(text := text.translate(_SPACES))):
        raise ValueError("it must begin with a line such as %%MatrixMarket matrix coordinate real general")
    layout, field, symmetry = (word.lower() for word in header.groups())
    if field not in _VALUES:
        raise ValueError(f"it must be a real matrix, and its header says {field}")
    # Comments are blanked and no line is removed, so that lines keep their numbers.
    body = "\n" * header[0].count("\n") + re.sub(r"%.*", "", text[header.end() :]) + "\n"
    del text, header
    sizes = _check_lines(body, layout == "coordinate", field)
    if symmetry != "general" and sizes[0] != sizes[1]:
        raise ValueError(f"its header says {symmetry}, but it is not square")
    if layout == "array" and symmetry != "general":
        _check_triangle_is_whole(body, sizes[0], symmetry)

    def parse(symmetry: str) -> Any:
        banner = f"%%MatrixMarket matrix {layout} {field} {symmetry}"
        return scipy.io.mmread(io.BytesIO((banner + body.translate(_FOR_SCIPY)).encode()))

    if layout == "coordinate" and symmetry != "general":
        _check_one_triangle(parse("general"), symmetry)
    return parse(symmetry)


def _check_lines(body: str, has_indices: bool, field: str) -> list[int]:
    """Gives the numbers on the line of sizes."""

    def require(numbers: list[str], meaning: str, start: int, stop: int) -> None:
        faulty = re.compile(rf"^(?! *+(?:{' ++'.join(numbers)} *+)?$).+", re.MULTILINE)
        if line := faulty.search(body, start, stop):
            number = body.count("\n", 0, line.start()) + 1
            raise ValueError(f"line {number} is {line[0].strip()[:60]!r}. Write {meaning}")

    if not (sizes := re.search(r"^ *[^ \n].*", body, re.MULTILINE)):
        raise ValueError("it ends before the line that gives its size")
    counts = "rows, columns and entries" if has_indices else "rows and columns"
    require([_INDEX] * (2 + has_indices), f"the numbers of {counts}, in digits only", *sizes.span())
    value, meaning = _VALUES[field]
    numbers = [_INDEX] * 2 * has_indices + [value] * bool(value)
    meaning = f"{'a row, a column and ' * has_indices}{meaning} on a line, as the header says {field}"
    require(numbers, meaning, sizes.end(), len(body))
    return list(map(int, sizes[0].split()))


def _check_triangle_is_whole(body: str, rows: int, symmetry: str) -> None:
    """SciPy would take missing values for zeros."""
    needed = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    if (found := len(body.split()) - 2) != needed:
        raise ValueError(f"a {symmetry} array of {rows} rows has {needed:,} values, and it has {found:,}")


def _check_one_triangle(stored: Any, symmetry: str) -> None:
    """SciPy would add each entry to its mirror image."""
    width, rows, columns = stored.shape[1], stored.row.astype(np.int64), stored.col.astype(np.int64)
    twice = np.intersect1d((rows * width + columns)[rows > columns], (columns * width + rows)[rows < columns])
    if len(twice):
        row, column = (index + 1 for index in divmod(int(twice[0]), width))
        raise ValueError(
            f"its header says {symmetry}, but it has both entry {row} {column} and entry {column} {row}. "
            "Keep one triangle, or write general in the header"
        )
