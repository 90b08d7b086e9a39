"""What stands beside the editor: the results, what the kernel compiled to, and its searches."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QStackedWidget, QWidget

from ...core.lab import tables
from ...core.lab.experiment import Mode
from ...core.lab.listing import ARCHITECTURES, CodeListing
from ...core.lab.studies import Size
from ..charts.chart import Chart
from ..language import QT_TR_NOOP, tr
from ..widgets.basics import Card, as_tooltip, button, choice, column, holding, label, row, tab_bar
from .charts import CAP_METRICS, CapChart, GetState, SearchChart, VariantChart
from .editor import Editor
from .machine_code import SassView

_TABS = {
    "results": QT_TR_NOOP("Results"),
    "ptx": "PTX",
    "sass": "SASS",
    "tuning": QT_TR_NOOP("Tuning"),
    "registers": QT_TR_NOOP("Registers"),
}


class Views(QWidget):
    line_picked = Signal(int)  # of the source

    def __init__(self, get_state: GetState) -> None:
        super().__init__()
        self.listing = CodeListing()
        self.variants, self.search = VariantChart(get_state), SearchChart(get_state)
        self.caps = [CapChart(get_state, metric) for metric in CAP_METRICS]
        self.ptx, self.sass = Editor(read_only=True), SassView()
        self.size_box = choice({}, "quiet", tr("The size that the kernel is compiled, tuned or swept for"))
        named = {f"sm_{number}": number for number in ARCHITECTURES}
        self.architecture = choice(
            named, "quiet", tr("What to compile for. A run uses the GPU that is there.")
        )
        self.edit_ptx = button(
            tr("Edit PTX"), "quiet", tr("Make a draft of this PTX, which you can change and run")
        )
        self.save_cubin = button(tr("Save cubin…"), "quiet")
        self.tune = button(
            tr("Tune"), "primary", tr("Check and time each choice of parameters, and keep the best")
        )
        self.sweep = button(
            tr("Sweep"), "primary", tr("Check and time the kernel under each cap on its registers")
        )
        self._usage = [label("", "small", wrap=True) for _ in range(2)]
        self.tabs, self._stack = tab_bar(map(tr, _TABS.values()), "small"), QStackedWidget()
        for page in (
            self.variants,
            Card(column(self._usage[0], self.ptx, spacing=4, margin=8)),
            Card(column(self._usage[1], self.sass, spacing=4, margin=8)),
            self.search,
            holding(column(row(*self.caps[:2]), row(*self.caps[2:]))),
        ):
            self._stack.addWidget(page)
        self.tabs.setTabToolTip(1, as_tooltip(tr("The portable assembly that the CUDA source compiles to")))
        self.tabs.setTabToolTip(2, as_tooltip(tr("The instructions that the GPU really runs")))
        self._shown_with = {
            self.size_box: ("ptx", "sass", "tuning", "registers"),
            self.architecture: ("ptx", "sass"),
            self.edit_ptx: ("ptx",),
            self.save_cubin: ("sass",),
            self.tune: ("tuning",),
            self.sweep: ("registers",),
        }
        self.setLayout(column(row(self.tabs, None, *self._shown_with, spacing=2), self._stack, spacing=4))
        self.tabs.currentChanged.connect(self._turn)
        self.sass.line_picked.connect(self.line_picked)
        self.ptx.moved.connect(self._ptx_picked)
        self._turn()

    @property
    def showing(self) -> str:
        return list(_TABS)[self.tabs.currentIndex()]

    @property
    def mode(self) -> Mode:
        return "tune" if self.showing == "tuning" else "registers" if self.showing == "registers" else "run"

    @property
    def charts(self) -> list[Chart]:
        """The charts of the open tab."""
        return [*{"run": [self.variants], "tune": [self.search], "registers": self.caps}[self.mode]]

    def offer_sizes(self, sizes: Sequence[Size]) -> None:
        self.size_box.clear()
        self.size_box.addItems(["×".join(map(str, size.values())) for size in sizes])
        self.size_box.setCurrentIndex(len(sizes) - 1)

    def aim_at(self, architecture: int | None) -> None:
        """Compile for the machine's GPU, if it has one."""
        box = self.architecture
        if architecture and box.findData(architecture) < 0:
            box.addItem(f"sm_{architecture}", architecture)
        box.setCurrentIndex(box.findData(architecture or 90))

    def _turn(self) -> None:
        self._stack.setCurrentIndex(self.tabs.currentIndex())
        for widget, names in self._shown_with.items():
            widget.setVisible(self.showing in names)

    def show_listing(self, listing: CodeListing, empty: str) -> None:
        """`empty` is the text to show if `listing` holds no code."""
        self.listing = listing
        scrolled = self.ptx.verticalScrollBar().value()
        self.ptx.show_code(listing.ptx, "ptx")
        self.ptx.verticalScrollBar().setValue(scrolled)
        self.ptx.setPlaceholderText(tr("A cubin holds no PTX.") if listing.cubin else empty)
        self.sass.show_listing(listing, empty)
        for usage in self._usage:
            usage.setText(tables.usage_text(listing))
            usage.setVisible(bool(listing.usage))
        self.edit_ptx.setEnabled(bool(listing.ptx))
        self.save_cubin.setEnabled(bool(listing.cubin))

    def link(self, line: int) -> None:
        """Show what a line of the source became."""
        self.ptx.link([number for number, origin in enumerate(self.listing.ptx_lines, 1) if origin == line])
        self.sass.link(line)

    def _ptx_picked(self, number: int) -> None:
        if number <= len(self.listing.ptx_lines) and (line := self.listing.ptx_lines[number - 1]):
            self.ptx.mark(linked=[number])
            self.line_picked.emit(line)
