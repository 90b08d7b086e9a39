"""The table of the lab's results."""

from collections.abc import Sequence

from ...core.lab import tables
from ...core.lab.rows import LabResult
from ..language import tr
from ..widgets.basics import Card, Elided, column
from ..widgets.table import Columns, Table

_NAMES = ("Variant", "Size", "Check", *(one.name for one in tables.COLUMNS), "Note")
_OF_EVERY_KERNEL = ("Time", "Speed-up", "Bandwidth", "Arithmetic", "Of limit")


def _cells(row: LabResult) -> list[str]:
    figures = (tables.cell(one, row) for one in tables.COLUMNS)
    return [row.variant, row.size, tables.verdict(row), *figures, row.error or row.setting]


class Results(Card):
    def __init__(self) -> None:
        super().__init__()
        figures = {one.name: one.value for one in tables.COLUMNS}
        columns = Columns(_NAMES, _cells, figures, troubled=lambda row: row.correct is False)
        self.table, self.footnote = Table(columns, lambda row: row.key), Elided("small")
        self._scrolled_for: object = None
        self.table.empty = tr("Each kernel is checked against a float64 reference before it is timed.")
        self.setLayout(column(self.table, self.footnote, spacing=2, margin=6))
        self.setMinimumHeight(110)

    def show_rows(self, rows: Sequence[LabResult], notice: str, chosen: str) -> None:
        """The rows of the `chosen` kernel are brought into view when it or they change."""
        own = [row for row in rows if row.variant == chosen]
        is_new, self._scrolled_for = (chosen, own) != self._scrolled_for, (chosen, own)
        self.table.fill(rows)
        for one in tables.COLUMNS:
            known = any(one.value(row) is not None for row in rows) if rows else one.name in _OF_EVERY_KERNEL
            self.table.setColumnHidden(_NAMES.index(one.name), not known)
        self.table.columns.fit(self.table)  # again, now that it is known which are shown
        self.footnote.setText(f"{tables.footnote(rows)} {notice}".strip())
        self.footnote.setVisible(bool(self.footnote.text()))
        if is_new and own:
            first = next(at for at, row in enumerate(self.table.items) if row.variant == chosen)
            self.table.scrollTo(self.table.model().index(first, 0), Table.ScrollHint.PositionAtTop)
