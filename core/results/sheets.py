"""Rows from a CSV file however a spreadsheet has saved it, and from JSON however it was piped."""

import contextlib
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from .records import TIME_FORMAT
from .tables import FORMULA_STARTS

_DELIMITERS = ",;\t|"
_LONGEST_CELL = 1 << 24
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


def _name(heading: str) -> str:
    return "_".join(heading.strip(' \t"\ufeff\xa0').lower().split())


def csv_lines(text: str, key: str) -> Iterator[Line]:
    """The rows under each header, which is a row that has `key`. Empty cells are left out."""
    header = re.search(rf'(?im)^.*?([{_DELIMITERS}]) *"? *{key.replace("_", "[_ ]")} *"? *(\1|$).*$', text)
    header = header or re.search(rf'(?im)^"?{key}"?([{_DELIMITERS}]).*$', text)
    if header is None:
        return
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    above, names = text.count("\n", 0, header.start()), list[str]()
    reader = csv.reader(io.StringIO(text[header.start() :]), delimiter=header[1], skipinitialspace=True)
    try:
        for row in reader:
            if key in map(_name, row):
                names = list(map(_name, row))
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise ValueError(f"the column {twice[0]} is there twice. Delete one")
            elif any(cell.strip() for cell in row[len(names) :]):
                raise ValueError("it has more cells than the header. Quote any that hold the separator")
            else:
                cells = {
                    name: _unguarded(cell) for name, cell in zip(names, row, strict=False) if cell.strip()
                }
                yield Line(f"line {above + reader.line_num}", cells)
    except (csv.Error, ValueError) as error:
        raise ValueError(f"line {above + reader.line_num}: {error}") from error


def _unguarded(cell: str) -> str:
    """Without the apostrophe that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def json_lines(text: str) -> Iterator[Line]:
    """The objects of one or more JSON lists or lines. A program's log may stand between them."""
    decoder, opening = json.JSONDecoder(strict=False), re.compile(r"^[ \t\ufeff]*(\{|\[\s*[{\]])", re.M)
    at, number = 0, 1
    while found := opening.search(text, at):
        number += text.count("\n", at, found.start(1))
        try:
            value, at = decoder.raw_decode(text, found.start(1))
        except json.JSONDecodeError as error:
            raise ValueError(
                f"line {error.lineno}: the JSON is damaged or cut short ({error.msg})"
            ) from error
        for index, row in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"line {number}" if row is value else f"item {index} of the list on line {number}"
            if not isinstance(row, dict):
                raise ValueError(f"{place} is not a result")
            yield Line(place, {name: cell for name, cell in row.items() if cell is not None})
        number += text.count("\n", found.start(1), at)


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
    """As a record has it. A time with no zone is UTC."""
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
