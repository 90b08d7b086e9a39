"""What stands beside the editor: the results, what the kernel compiled to, its changes and its searches."""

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
from .changes import ChangesView
from .charts import CAP_METRICS, CapChart, GetState, SearchChart, VariantChart
from .editor import Editor
from .machine_code import AssemblyView, SassView

_TABS = {
    "results": QT_TR_NOOP("Results"),
    "assembly": QT_TR_NOOP("Assembly"),
    "ptx": "PTX",
    "sass": "SASS",
    "changes": QT_TR_NOOP("Changes"),
    "tuning": QT_TR_NOOP("Tuning"),
    "registers": QT_TR_NOOP("Registers"),
}
_TIPS = {
    "assembly": QT_TR_NOOP("The instructions that the processor runs"),
    "ptx": QT_TR_NOOP("The portable assembly that the CUDA source compiles to"),
    "sass": QT_TR_NOOP("The instructions that the GPU really runs"),
    "changes": QT_TR_NOOP("What has changed since an earlier run, and the way back to it"),
}
_FOR_CUDA = ("ptx", "sass", "tuning", "registers")


class Views(QWidget):
    line_picked = Signal(int)  # of the source

    def __init__(self, get_state: GetState) -> None:
        super().__init__()
        self.listing = CodeListing()
        self.variants, self.search = VariantChart(get_state), SearchChart(get_state)
        self.caps = [CapChart(get_state, metric) for metric in CAP_METRICS]
        self.ptx, self.sass = Editor(read_only=True), SassView()
        self.assembly, self.changes = AssemblyView(), ChangesView()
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
            Card(column(self.assembly, margin=8)),
            Card(column(self._usage[0], self.ptx, spacing=4, margin=8)),
            Card(column(self._usage[1], self.sass, spacing=4, margin=8)),
            Card(column(self.changes, margin=8)),
            self.search,
            holding(column(row(*self.caps[:2]), row(*self.caps[2:]))),
        ):
            self._stack.addWidget(page)
        for name, tip in _TIPS.items():
            self.tabs.setTabToolTip(list(_TABS).index(name), as_tooltip(tr(tip)))
        self._shown_with = {
            self.size_box: ("ptx", "sass", "tuning", "registers"),
            self.architecture: ("ptx", "sass"),
            self.edit_ptx: ("ptx",),
            self.save_cubin: ("sass",),
            self.tune: ("tuning",),
            self.sweep: ("registers",),
        }
        boxes, buttons = list(self._shown_with)[:2], list(self._shown_with)[2:]
        self._tools = holding(row(*boxes, None, *buttons, spacing=2))
        self.setLayout(layout := column(row(self.tabs, None), self._tools, self._stack, spacing=4))
        layout.setStretch(2, 1)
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

    def offer_tabs(self, for_cuda: bool) -> None:
        """Only those that suit the kernel. One view of machine code gives way to the other."""
        hidden = ("assembly",) if for_cuda else _FOR_CUDA
        if self.showing in hidden:
            instead = {"assembly": "sass", "sass": "assembly", "ptx": "assembly"}.get(self.showing, "results")
            self.tabs.setTabVisible(list(_TABS).index(instead), True)
            self.tabs.setCurrentIndex(list(_TABS).index(instead))
        for index, name in enumerate(_TABS):
            if self.tabs.isTabVisible(index) == (name in hidden):
                self.tabs.setTabVisible(index, name not in hidden)
                self.tabs.updateGeometry()  # Qt leaves it at its old width.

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
        self._tools.setVisible(self.showing in _FOR_CUDA)

    def show_listing(self, listing: CodeListing, empty: str) -> None:
        """`empty` is the text to show if `listing` holds no code."""
        self.listing = listing
        scrolled = self.ptx.verticalScrollBar().value()
        self.ptx.show_code(listing.ptx, "ptx")
        self.ptx.verticalScrollBar().setValue(scrolled)
        self.ptx.setPlaceholderText(tr("A cubin holds no PTX.") if listing.cubin else empty)
        self.assembly.show_listing(listing, empty)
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
