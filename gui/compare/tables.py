"""The columns of the Compare page's tables of results and of differences."""

from dataclasses import replace

from ...core.results import difference, exports
from ...core.results.difference import Difference
from ...core.results.exports import Result
from ...core.results.records import Record
from ...core.system import figures
from .. import glossary
from ..language import tr
from ..widgets.table import Columns


def _test(record: Record) -> str:
    """One that was cut short for time is "6 of 128 generated", which needs no note."""
    if not record.cut_from:
        return record.test_in_words
    if record.n_gen:
        words = tr("{some:,} of {all:,} generated", some=record.n_gen, all=record.cut_from)
    else:
        words = tr("{some:,} of {all:,} read", some=record.n_prompt, all=record.cut_from)
    return tr("{test} at depth {depth:,}", test=words, depth=record.n_depth) if record.n_depth else words


def _result_cells(result: Result) -> list[str]:
    record, run = result
    cells = dict(zip(exports.COLUMNS, exports.cells(replace(record, cut_from=None)), strict=True))
    cells |= {"precision": glossary.precision_name(record.precision), "test": _test(record)}
    *first, note = cells.values()
    return [str(run.id) if run else "", *first, figures.number(record.tok_j) if record.tok_j else "", note]


def _difference_cells(row: tuple[str, Difference]) -> list[str]:
    runs, change = row
    cells = dict(zip(difference.COLUMNS, change.cells(), strict=True))
    tests = dict.fromkeys((change.first.test_in_words, change.second.test_in_words))
    return [runs, *(cells | {"test": " → ".join(tests)}).values()]


RESULTS = Columns[Result](
    ("run", *exports.COLUMNS[:-1], "tok/J", "note"),
    _result_cells,
    {
        "run": lambda one: one.run and one.run.id,
        "threads": lambda one: one.record.n_threads,
        "tok/s": lambda one: one.record.avg_ts,
        "GB/s": lambda one: one.record.gb_s,
        "of limit": lambda one: one.record.share_of_limit,
        "tok/J": lambda one: one.record.tok_j,
    },
    troubled=lambda one: one.record.error,
)

DIFFERENCES = Columns[tuple[str, Difference]](
    ("runs", *difference.COLUMNS),
    _difference_cells,
    {
        "tok/s": lambda one: one[1].first.avg_ts,
        "then": lambda one: one[1].second.avg_ts,
        "change": lambda one: one[1].ratio,
        "95% interval": lambda one: one[1].interval and one[1].interval[0],
    },
)
