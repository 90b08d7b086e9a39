"""The views of machine code: a CPU kernel's assembly, and SASS with control codes that can be changed."""

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, Signal
from PySide6.QtGui import QColor, QFontMetrics, QPalette
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem, QWidget

from ...core.lab import vectorisation
from ...core.lab.listing import CONTROL_COLUMNS, CodeListing, Control, Instruction, unverified
from ..language import tr
from ..widgets.basics import button, column, holding, label, row, whole_number
from ..widgets.highlighting import Span, code_font, colour, instruction_ink
from ..widgets.listing import Line, Listing, assembly_lines
from ..widgets.table import Columns, Table

_CONTROLS = tuple({"Write": "Wr", "Read": "Rd"}.get(name, name) for name in CONTROL_COLUMNS)
_COLUMNS = ("Addr", "Line", *_CONTROLS, "Instruction")
_DIGITS = {"Addr": 8, "Line": 3, "Wait": 3, "Reuse": 3}


def _cells(one: Instruction) -> tuple[str, ...]:
    return (
        f"{one.label}:" if one.label else f"{one.address:04x}",
        str(one.line or ""),
        *one.control.columns(),
        one.text,
    )


def _fit(table: Table) -> None:
    """Narrow columns for the control codes leave room for the whole of the longest instruction."""
    width_of = QFontMetrics(code_font()).horizontalAdvance
    for index, name in enumerate(_COLUMNS[:-1]):
        heading = table.header().fontMetrics().horizontalAdvance(tr(name))
        table.setColumnWidth(index, max(heading, width_of("0") * _DIGITS.get(name, 2)) + 10)
    longest = max((one.text for one in table.items), key=len, default=_COLUMNS[-1])
    table.setColumnWidth(len(_COLUMNS) - 1, width_of(longest) + 24)


class _Inks(QStyledItemDelegate):
    """Colours the instructions by kind, and the labels like the branches that go to them."""

    def initStyleOption(
        self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        super().initStyleOption(option, index)
        if _COLUMNS[index.column()] in ("Addr", "Instruction"):
            ink = QColor(colour(instruction_ink(index.data(), "sass")))
            for role in (QPalette.ColorRole.Text, QPalette.ColorRole.HighlightedText):
                option.palette.setColor(role, ink)


class AssemblyView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.verdict, self.listing = label("", wrap=True), Listing()
        self.key = label(
            tr("V marks a vector instruction, L a load, and a bar an inner loop."), "small", True
        )
        self.setLayout(layout := column(self.verdict, self.listing, self.key, spacing=6))
        layout.setStretch(1, 1)

    def show_listing(self, listing: CodeListing, empty: str) -> None:
        """It opens at the loop that does the work."""
        lines, main, top = list[Line](), vectorisation.main_loop(listing), 0
        for name, code in listing.assembly.items():
            top = len(lines) + main[1] if main and main[0] == name else top
            lines += [Line([Span(name)], "heading"), *assembly_lines(code, listing.language)]
        self.verdict.setText(vectorisation.verdict(listing))
        for words in (self.verdict, self.key):
            words.setVisible(bool(lines))
        if not lines or lines != self.listing.lines:
            self.listing.show_lines(lines, listing.no_assembly or empty)
            self.listing.scroll_to(top)


class SassView(QWidget):
    line_picked = Signal(int)  # of the source
    patch_asked = Signal(object, object)  # an `Instruction`, and its new `Control`

    def __init__(self) -> None:
        super().__init__()
        self.table = Table(Columns(_COLUMNS, _cells, fit=_fit), lambda one: one.offset, "code")
        self.table.setFont(code_font())
        self.table.setItemDelegate(_Inks(self.table))
        self.table.header().setMinimumSectionSize(10)
        self.stall = whole_number(0, 15, 0, tr("Cycles before this warp may issue its next instruction"))
        self.yields = button(
            tr("Yield"), "tick", tr("Ask the scheduler to prefer another warp next"), checkable=True
        )
        tip = tr("Keep this operand in the reuse cache for the next instruction")
        self.reuse = [button(f" {slot} ", "tick", tip, checkable=True) for slot in "abcd"]
        self.patch = button(
            tr("Patch"), tip=tr("Write this into a copy of the cubin, which you can then run")
        )
        parts = label(tr("Stall"), "muted"), self.stall, self.yields, label(tr("Reuse"), "muted"), *self.reuse
        self._controls = holding(row(*parts, None, self.patch, spacing=6))
        self.note = label("", "small", wrap=True)
        self.key = label(
            tr("Loads are orange, vector instructions green, and branches purple."), "small", True
        )
        self.setLayout(column(self.table, self.key, self.note, self._controls, spacing=4))
        self.table.picked.connect(self._picked)
        self.patch.clicked.connect(self._ask)

    def show_listing(self, listing: CodeListing, empty: str) -> None:
        reason = unverified(listing.architecture) if listing.instructions else None
        self.table.empty = listing.no_sass or empty
        self.table.fill(listing.instructions)
        for name in _CONTROLS:
            self.table.setColumnHidden(_COLUMNS.index(name), bool(reason))
        self.key.setVisible(bool(listing.instructions))
        self.note.setText(reason or "")
        self.note.setVisible(bool(reason))
        self._controls.setVisible(bool(listing.instructions) and not reason)
        self._show_control()

    def link(self, line: int) -> None:
        """Select the instructions that a line of the source became."""
        rows = [row for row, one in enumerate(self.table.items) if one.line == line]
        self.table.fill(self.table.items, {self.table.items[row].offset for row in rows})
        if rows:
            self.table.scrollTo(self.table.model().index(rows[0], 0), self.table.ScrollHint.PositionAtCenter)
        self._show_control()

    def _picked(self) -> None:
        self._show_control()
        if (chosen := self.table.selected()) and chosen[0].line:
            self.line_picked.emit(chosen[0].line)

    def _show_control(self) -> None:
        chosen = self.table.selected()
        self._controls.setEnabled(len(chosen) == 1)
        if len(chosen) == 1:
            control: Control = chosen[0].control
            self.stall.setValue(control.stall)
            self.yields.setChecked(control.yields)
            for bit, tick in enumerate(self.reuse):
                tick.setChecked(bool(control.reuse >> bit & 1))

    def _ask(self) -> None:
        (one,) = self.table.selected()
        reuse = sum(tick.isChecked() << bit for bit, tick in enumerate(self.reuse))
        self.stall.interpretText()
        changed = one.control._replace(stall=self.stall.value(), yields=self.yields.isChecked(), reuse=reuse)
        self.patch_asked.emit(one, changed)
