"""The main window: the pages, the model and backend that they share, and what is said to the user."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QApplication, QMainWindow, QStackedWidget, QTabBar, QWidget

from ..core import commands, events, figures
from ..core.checkpoints.downloads import use_mirror
from ..core.cores import threads_beside_window, usable_cores
from ..core.errors import UserError
from ..core.lab.sources import KINDS
from ..core.ladder import Ladder
from ..core.model import Model
from ..core.results.store import Store
from ..core.settings import Settings
from . import export, style, theme
from .bridge import Bridge, Machine
from .charts.chart import Chart
from .keeping import LiveKeeper
from .library import Library
from .menus import add_menus
from .pages.compare import ComparePage
from .pages.lab import LabPage
from .pages.live import LivePage
from .pages.profile import ProfilePage
from .pages.quality import QualityPage
from .pages.welcome import WelcomePage
from .widgets import files
from .widgets.basics import Elided, as_caption, as_tooltip, button, column, holding, row
from .widgets.notices import Activity, Banner
from .widgets.setup import SetupControls


class Window(QMainWindow):
    closed = Signal()

    def __init__(self, ladder: Ladder, settings: Settings, store: Store | None = None) -> None:
        super().__init__()
        self.settings, self.bridge = settings, Bridge(ladder, store or Store(), self)
        self.model: Model | None = None
        self.library: Library | None = None
        self._opening: commands.Open | None = None
        self._run_when_open = False
        self._needs_tokenizer = ""
        self.use_scheme(settings.scheme)

        self.controls = SetupControls(self.bridge, self)
        self.welcome = WelcomePage(self.bridge)
        self.live = LivePage(self.bridge, settings, self.controls.usable_setups)
        self.quality = QualityPage(self.bridge, lambda: self.controls.setup)
        self.compare = ComparePage(self.bridge, settings)
        self.profile = ProfilePage(self.bridge, settings, self.live.history, lambda: self.controls.setup)
        self.lab = LabPage(self.bridge, settings)
        self.pages = {
            "Live": self.live,
            "Compare": self.compare,
            "Profile": self.profile,
            "Lab": self.lab,
            "Quality": self.quality,
        }
        self._log = LiveKeeper(self.bridge, self.live.history)
        self.tabs, self._stack = QTabBar(drawBase=False, expanding=False), QStackedWidget()
        self.model_button = button("Choose a model…", tip="Model library (Ctrl+L)")
        self.banner, self.activity, self.hardware = Banner(), Activity(self.bridge), Elided("small")
        self._lay_out()
        self._run_menu = add_menus(self)
        self._run_menu.setEnabled(False)
        self._connect()
        try:
            use_mirror(settings.mirror)
        except UserError as error:
            self.banner.say(str(error), "problem")
        if settings.complaint:
            self.banner.say(settings.complaint, "problem")

    def _lay_out(self) -> None:
        self.setWindowTitle("Llamascope")
        self.setWindowIcon(QIcon(str(style.RESOURCES / "icon.svg")))
        self.setAcceptDrops(True)
        for name, page in self.pages.items():
            self.tabs.addTab(name)
            self._stack.addWidget(page)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        top = row(self.tabs, None, self.controls.options, self.model_button, spacing=14)
        self._explorer = holding(column(top, self.controls.ladder, self._stack))
        layout = column(self.banner, self.welcome, self._explorer)
        layout.setContentsMargins(10, 2, 10, 0)
        layout.setStretch(1, 1)
        layout.setStretch(2, 1)
        self.setCentralWidget(holding(layout))
        self.hardware.alignment = Qt.AlignmentFlag.AlignRight
        status = row(self.activity, self.hardware)
        status.setContentsMargins(10, 0, 10, 0)
        status.setStretch(0, 5)
        status.setStretch(1, 3)
        self.statusBar().addWidget(holding(status), 1)
        self.statusBar().setSizeGripEnabled(False)
        self.statusBar().hide()
        self.welcome.hide()
        self._explorer.grab()  # The first drawing is the slowest: do it before a model's loading competes.
        self._explorer.hide()
        self.welcome.show()
        self.resize(*(min(side, 16384) for side in self.settings.window_size))

    def _connect(self) -> None:
        self.tabs.currentChanged.connect(self._show_page)
        self.welcome.compare.clicked.connect(partial(self.turn_to, self.compare))
        self.compare.wanted.connect(partial(self.turn_to, self.compare))
        self.compare.history.profile_asked.connect(self._profile_run)
        self.live.token_picked.connect(self._profile_token)
        self.compare.said.connect(self.activity.rest_with)
        self.welcome.lab.clicked.connect(partial(self.turn_to, self.lab))
        self.lab.said.connect(self.activity.rest_with)
        self.welcome.picked.connect(self.open_model)
        self.welcome.open_file.clicked.connect(self.ask_model)
        self.welcome.library.clicked.connect(self.browse)
        self.model_button.clicked.connect(self.browse)
        self.banner.action.clicked.connect(self._ask_tokenizer)
        self.controls.refused.connect(self.banner.say)
        self.controls.changed.connect(self._teach)
        for chart in self.findChildren(Chart):
            chart.export_asked.connect(partial(self._export, [chart], chart.name))
        QApplication.styleHints().colorSchemeChanged.connect(self._follow_system)
        self.bridge.listeners.append(self._hear)

    def use_scheme(self, scheme: str) -> None:
        self.settings.scheme = scheme
        theme.use(colours := style.theme_for(scheme))
        QApplication.setPalette(style.palette(colours))
        self.setStyleSheet(style.sheet(colours))

    def _follow_system(self) -> None:
        self.use_scheme(self.settings.scheme)

    def turn_to(self, page: QWidget) -> None:
        self.tabs.setCurrentIndex(self._stack.indexOf(page))

    def _profile_run(self, run_id: int) -> None:
        self.profile.show_run(run_id)
        self.turn_to(self.profile)

    def _profile_token(self, serial: int) -> None:
        if self.profile.show_token(serial):
            self.turn_to(self.profile)

    def _show_page(self) -> None:
        """Until a model is open, the welcome stands in for the pages that need one."""
        self._stack.setCurrentIndex(self.tabs.currentIndex())
        comparing = self._stack.currentWidget() in (self.compare, self.lab)
        usable = self.model is not None or self._stack.currentWidget() not in (self.live, self.quality)
        for controls in (self.controls.ladder, self.controls.options):  # A sweep has its own.
            controls.setVisible(not comparing)
        (self.welcome if usable else self._explorer).hide()  # first, or the window grows to hold both
        (self._explorer if usable else self.welcome).show()
        self.statusBar().setVisible(usable)
        self._teach()

    def browse(self) -> None:
        if self.library is None:
            self.library = Library(self.bridge, self.settings, self)
            self.library.picked.connect(self.open_model)
        self.library.browse()

    def ask_model(self) -> None:
        self.open_model(files.ask_file(self, "Open a model", files.MODELS))

    def _ask_tokenizer(self) -> None:
        if path := files.ask_file(self, "Choose the model's tokenizer", files.TOKENIZERS):
            self.open_model(self._needs_tokenizer, self._opening and self._opening.context, tokenizer=path)

    def open_model(
        self, reference: str, context: int | None = None, *, run: bool = True, tokenizer: str | None = None
    ) -> None:
        if reference:
            tokenizer = tokenizer or self.settings.tokenizers.get(reference)
            still_there = Path(tokenizer) if tokenizer and Path(tokenizer).exists() else None
            self._opening = commands.Open(reference, still_there, context)
            self._run_when_open = run
            self.banner.hide()
            self.bridge.send(self._opening)

    def _hear(self, event: object) -> None:
        match event:
            case events.ModelOpened():
                self._opened(event.model, event.context)
            case events.Problem():
                self._needs_tokenizer = event.needs_tokenizer or ""
                self.banner.say(event.message, "problem", with_action=bool(event.needs_tokenizer))
            case events.Switched() if event.record.limit_gb_s:
                rung = self.controls.buttons[event.setup.backend].rung
                self.settings.note_limit(rung.on_gpu and not rung.streams, event.record.limit_gb_s)
            case Machine():
                self.hardware.setText(event.caption)

    def _opened(self, model: Model, context: int) -> None:
        self.model, name = model, figures.model_name(model.name, model.random)
        self.setWindowTitle(f"{name.replace('[*]', '[*][*]')} – Llamascope")
        self.model_button.setText(
            as_caption(self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideMiddle, 280))
        )
        self.model_button.setToolTip(
            as_tooltip(f"{model.source}\nContext of {context:,}\nChoose another (Ctrl+L)")
        )
        self._run_menu.setEnabled(True)
        self._show_page()
        self.live.story.setFocus()
        if model.notes:
            self.banner.say(" ".join(model.notes))
        self.settings.remember(model.source)
        if self._opening and self._opening.tokenizer:
            self.settings.tokenizers[model.source] = str(self._opening.tokenizer)
        self._attempt(self.settings.save)
        if self._run_when_open:
            self._run_when_open = False
            if self._stack.currentWidget() is not self.compare:
                self.live.composer.start()

    def _teach(self) -> None:
        """Say what the selected backend is."""
        rung, setup = self.controls.rung, self.controls.setup
        if rung is None or self.model is None or self._stack.currentWidget() in (self.compare, self.lab):
            return self.activity.rest_with("")
        precision = self.model.stored_as if setup.precision == "file" else setup.precision
        words = [f"{rung.summary}."]
        if rung.expands and precision.lower() != "f32":
            words.insert(0, f"Expands {precision} to f32.")
        if rung.threaded and setup.threads == threads_beside_window() < usable_cores():
            words.append("One core is left for the window.")
        self.activity.rest_with(" ".join(words))

    def export_page(self, suffix: str) -> None:
        name = self.tabs.tabText(self.tabs.currentIndex())
        self._export(self.pages[name].charts, name.lower(), suffix)

    def _export(self, charts: Sequence[Chart], name: str, suffix: str) -> None:
        if not any(chart.results() or any(chart.rows()) for chart in charts):
            return self.banner.say("There is nothing to export yet. Run something first.")
        sheet = partial(export.Sheet, charts, self.bridge.machine.caption)
        if suffix == "copy":
            sheet().copy()
            self.activity.rest_with("The picture is on the clipboard.")
        elif (path := export.ask_where(self, f"llamascope-{name}", suffix)) and self._attempt(
            lambda: sheet().save(path, suffix)
        ):
            self.activity.rest_with(f"Saved {path}")

    def _attempt(self, act: Callable[[], None]) -> bool:
        try:
            act()
        except UserError as error:
            self.banner.say(str(error), "problem")
            return False
        return True

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(bool(files.dropped(event.mimeData())))

    def dropEvent(self, event: QDropEvent) -> None:
        path = files.dropped(event.mimeData())
        if files.holds_results(path):
            self.compare.import_files([path])
        elif path.lower().rpartition(".")[2] in KINDS:
            self.turn_to(self.lab)
            self.lab.desk.open_kernel(path)
        else:
            self.open_model(path)

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self.isMaximized():
            self.settings.window_size = [self.width(), self.height()]
        self.hide()
        if self.library:
            self.library.close()
        self._log.finish()
        self.lab.desk.save()
        self.bridge.close()
        self.closed.emit()
        try:
            self.settings.save()
        except UserError as error:
            print(error, file=sys.stderr)
