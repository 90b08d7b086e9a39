"""Rows from a CSV file however a spreadsheet has saved it, and from JSON however it was piped."""

import contextlib
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from .records import TIME_FORMAT
from .tables import FORMULA_STARTS

_DELIMITERS = ",;\t|"
_LONGEST_CELL = 1 << 24
_FEWEST_CELLS = 4  # A short line with fewer is a remark, not the start of a row.
_OPENING = re.compile(r'\{\s*"')
_RESULT_KEY = re.compile(r'"(?:avg_ts|model_filename|build_commit)"')
_JSON_LINE = re.compile(
    rf""".*{_RESULT_KEY.pattern} | [^{{]*"\s*:          # a result's key, or a key outside a log's own object
    | [\s\[\],]*[{{}}"]                                 # a brace or a quote comes first
    | (?:[\s\[\],]|-?\d[\d.eE+-]*+|null|NaN)*+$         # only items of a list
    """,
    re.VERBOSE,
)
_TRUE = ("true", "1", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "sant", "истина")
_FALSE = ("false", "0", "no", "falsch", "faux", "falso", "onwaar", "falskt", "ложь")
_GROUPED = r"[1-9]\d{0,2}(?:%s\d{3})+"
_SPELLINGS = {  # by decimal mark
    mark: re.compile(rf"\+?(?:{_GROUPED % re.escape(group)}|\d*)(?:{re.escape(mark)}\d*)?(?:[eE][+-]?\d+)?")
    for mark, group in (".,", ",.")
}
_DAY_ORDERS = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y")
_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")


class Line(NamedTuple):
    place: str  # for a message
    cells: dict[str, Any]
    cut: bool = False  # the writer stopped inside it, so its last cell may lack digits


def _name(heading: str) -> str:
    return "_".join(heading.strip(' \t"*\ufeff\xa0').lower().split())


def headers(text: str, key: str) -> list[re.Match[str]]:
    """The lines that have `key` as a column. The first group of each is its delimiter."""
    inner = rf'(?im)^.*?([{_DELIMITERS}]) *"? *\**{key.replace("_", "[_ ]")}\** *"? *(\1|$).*$'
    return [*re.finditer(inner, text)] or [*re.finditer(rf'(?im)^"?{key}"?([{_DELIMITERS}]).*$', text)]


def _rows(lines: Sequence[str], at: int, delimiter: str) -> Iterator[tuple[int, list[str], bool]]:
    """From `lines[at]` on: each row's last line number, its cells, and whether a quote is left open.

    Such a quote, in a log or a row that was cut, must not swallow the rows below, so it ends with its line.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    while at < len(lines):
        reader = read((lines[index] for index in range(at, len(lines))), strict=True)
        try:
            row, is_open = next(reader), False
            at += reader.line_num
        except csv.Error:
            row = next(read([lines[at].rstrip("\n") + "\n"]))
            is_open, at = row[-1].endswith("\n"), at + 1
        yield at, row, is_open


def csv_lines(text: str, key: str, above: int = 0) -> Iterator[Line]:
    """The rows under each header, which is a row that has `key`. Empty cells and log lines are left out.

    `above` is the number of lines that the file has before `text`.
    """
    if not (found := headers(text, key)):
        return
    lines, names = io.StringIO(text).readlines(), list[str]()
    for number, row, is_open in _rows(lines, text.count("\n", 0, found[0].start()), found[0][1]):
        place = f"line {above + number}"
        if key in map(_name, row):
            names = list(map(_name, row))
            if twice := [name for name in names if name and names.count(name) > 1]:
                raise ValueError(f"{place}: the column {twice[0]} is there twice. Delete one")
        elif not row or (len(row) != len(names) and ": " in row[0]):  # as in `load_tensors: loading`
            continue
        elif any(cell.strip() for cell in row[len(names) :]):
            raise ValueError(f"{place}: it has more cells than the header. Quote any that hold the separator")
        else:
            cells = {name: _unguarded(cell) for name, cell in zip(names, row, strict=False) if cell.strip()}
            # Some programs leave out a row's last empty cells, so a short row may yet be whole.
            ends_early = key not in names[: len(row) - 1] or not lines[number - 1].endswith("\n")
            if not is_open and not (len(row) < len(names) and ends_early):
                yield Line(place, cells)
            elif len(cells) >= _FEWEST_CELLS:
                yield Line(place, cells, cut=True)


def _unguarded(cell: str) -> str:
    """Without the apostrophe that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def json_lines(text: str) -> Iterator[Line]:
    """Each object that is a result, whatever stands around it: a list that never ends, or a program's log."""
    text = "\n".join(line if _JSON_LINE.match(line) else "" for line in text.split("\n"))
    decoder, at, counted, number = json.JSONDecoder(strict=False), 0, 0, 1
    while found := _OPENING.search(text, at):
        start, at = found.span()
        number, counted = number + text.count("\n", counted, start), start
        try:
            row, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            following = _OPENING.search(text, at)
            if not _RESULT_KEY.search(text, start, following.start() if following else len(text)):
                continue
            if "}" in text[error.pos :]:
                raise ValueError(f"line {error.lineno}: the JSON is damaged ({error.msg})") from error
            yield Line(f"line {number}", {}, cut=True)
            return
        if row.keys() & {"avg_ts", "model_filename"}:
            yield Line(f"line {number}", {name: cell for name, cell in row.items() if cell is not None})
            at = end


def _readings(text: str) -> dict[str, float]:
    """What `text` means with each decimal mark that it can be read with."""
    digits, found = re.sub(r"[\s'’]", "", text), {}
    for mark, spelling in _SPELLINGS.items():
        if spelling.fullmatch(digits):
            with contextlib.suppress(ValueError):
                found[mark] = float(digits.replace("," if mark == "." else ".", "").replace(",", "."))
    return found


def decimal_mark(numbers: Iterable[str]) -> str | None:
    """The mark of a file that has `numbers`, if any of them settles it and none disagrees."""
    marks = {next(iter(found)) for found in map(_readings, numbers) if len(found) == 1}
    return marks.pop() if len(marks) == 1 else None


def to_number(text: str, mark: str | None, whole: bool) -> float:
    found = _readings(text)
    values = {value for value in found.values() if not whole or value.is_integer()}
    if len(values) == 1:
        return values.pop()
    if not values:
        raise ValueError(f"is not a {'whole ' * whole}number of 0 or more")
    if whole:  # as 2,000: nobody gives a count three decimals
        return max(values)
    if mark is None:
        raise ValueError("could have a decimal or a thousands mark. Save it with no thousands separators")
    return found[mark]


def to_truth(text: str) -> bool:
    if (word := text.strip().lower()) not in _TRUE + _FALSE:
        raise ValueError("is neither true nor false")
    return word in _TRUE


def to_time(text: str) -> str:
    """Rewrite `text` in `TIME_FORMAT`. A time with no zone is UTC."""
    moments, text = set[datetime](), text.strip()
    with contextlib.suppress(ValueError):
        moments.add(datetime.fromisoformat(text))
    for layout in () if moments else (day + clock for day in _DAY_ORDERS for clock in _CLOCKS):
        with contextlib.suppress(ValueError):
            moments.add(datetime.strptime(text, layout))
    if len(moments) != 1:
        fault = "could have the day or the month first" if moments else "is not a time"
        raise ValueError(f"{fault}. Write it as 2025-12-31T23:59:59Z")
    moment = moments.pop()
    return (moment.astimezone(UTC) if moment.tzinfo else moment).strftime(TIME_FORMAT)
