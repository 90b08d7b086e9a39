"""The columns of the Compare page's tables of results and of differences."""

from ...core.results import difference, exports
from ...core.results.difference import Difference
from ...core.results.exports import Result
from ...core.system import figures
from ..widgets.table import Columns


def _result_cells(result: Result) -> list[str]:
    record, run = result
    *cells, note = exports.cells(record)
    return [str(run.id) if run else "", *cells, figures.number(record.tok_j) if record.tok_j else "", note]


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
    lambda one: [one[0], *one[1].cells()],
    {
        "tok/s": lambda one: one[1].first.avg_ts,
        "then": lambda one: one[1].second.avg_ts,
        "change": lambda one: one[1].ratio,
        "95% interval": lambda one: one[1].interval and one[1].interval[0],
    },
)
