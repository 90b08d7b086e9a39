"""What stands beside the editor: the results, what the kernel compiled to, and its searches."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QStackedWidget, QTabBar, QWidget

from ...core.lab import tables
from ...core.lab.experiment import Mode
from ...core.lab.listing import ARCHITECTURES, Listing
from ..charts.chart import Chart
from ..widgets.basics import Card, button, choice, column, holding, label, row
from .charts import Book, CapChart, LadderChart, SearchChart
from .editor import Editor
from .machine_code import SassView

_CAPS = (("Registers", "Registers", "a thread"), ("Spilled B", "Spills", "bytes"))
_CAPS += (("Occupancy", "Occupancy", "%"), ("Time", "Time", "µs"))


class Views(QWidget):
    line_picked = Signal(int)  # of the source

    def __init__(self, book: Book) -> None:
        super().__init__()
        self.listing = Listing()
        self.ladder, self.search = LadderChart(book), SearchChart(book)
        self.caps = [CapChart(book, *words) for words in _CAPS]
        self.ptx, self.sass = Editor(read_only=True), SassView()
        self.size_box = choice({}, "quiet", "The size that the kernel is compiled, tuned or swept for")
        named = {f"sm_{number}": number for number in ARCHITECTURES}
        self.architecture = choice(named, "quiet", "What to compile for. A run uses the GPU that is there.")
        self.edit_ptx = button("Edit PTX", "quiet", "Make a draft of this PTX, which you can change and run")
        self.save_cubin = button("Save cubin…", "quiet")
        self.tune = button("Tune", "primary", "Check and time each choice of parameters, and keep the best")
        self.sweep = button("Sweep", "primary", "Check and time the kernel under each cap on its registers")
        self._usage = [label("", "small", wrap=True) for _ in range(2)]
        self.tabs, self._stack = QTabBar(drawBase=False, expanding=False), QStackedWidget()
        self.tabs.setProperty("role", "small")
        self.tabs.setUsesScrollButtons(False)
        pages = {
            "Results": self.ladder,
            "PTX": Card(column(self._usage[0], self.ptx, spacing=4, margin=8)),
            "SASS": Card(column(self._usage[1], self.sass, spacing=4, margin=8)),
            "Tuning": self.search,
            "Registers": holding(column(row(*self.caps[:2]), row(*self.caps[2:]))),
        }
        for name, page in pages.items():
            self.tabs.addTab(name)
            self._stack.addWidget(page)
        self._shown_with = {
            self.size_box: ("PTX", "SASS", "Tuning", "Registers"),
            self.architecture: ("PTX", "SASS"),
            self.edit_ptx: ("PTX",),
            self.save_cubin: ("SASS",),
            self.tune: ("Tuning",),
            self.sweep: ("Registers",),
        }
        self.tabs.setMinimumHeight(28)
        self.setLayout(column(row(self.tabs, None, *self._shown_with, spacing=2), self._stack, spacing=4))
        self.tabs.currentChanged.connect(self._turn)
        self.sass.line_picked.connect(self.line_picked)
        self.ptx.moved.connect(self._ptx_picked)
        self._turn()

    @property
    def showing(self) -> str:
        return self.tabs.tabText(self.tabs.currentIndex())

    @property
    def mode(self) -> Mode:
        return "tune" if self.showing == "Tuning" else "registers" if self.showing == "Registers" else "run"

    @property
    def charts(self) -> list[Chart]:
        """Those that are showing."""
        return (
            [*self.caps]
            if self.mode == "registers"
            else [self.search if self.mode == "tune" else self.ladder]
        )

    def turn_to(self, name: str) -> None:
        self.tabs.setCurrentIndex(
            [self.tabs.tabText(index) for index in range(self.tabs.count())].index(name)
        )

    def _turn(self) -> None:
        self._stack.setCurrentIndex(self.tabs.currentIndex())
        for widget, names in self._shown_with.items():
            widget.setVisible(self.showing in names)

    def show_listing(self, listing: Listing, empty: str) -> None:
        """`empty` says why, if it holds no code."""
        self.listing = listing
        scrolled = self.ptx.verticalScrollBar().value()
        self.ptx.show_code(listing.ptx, "ptx")
        self.ptx.verticalScrollBar().setValue(scrolled)
        self.ptx.setPlaceholderText("A cubin holds no PTX." if listing.cubin else empty)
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
