"""The menu bar, which also holds the keyboard shortcuts."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu

from .help import about, keys, manual
from .language import tr
from .widgets import files
from .widgets.basics import as_caption

if TYPE_CHECKING:
    from .window import Window


def _add(menu: QMenu, text: str, shortcut: str, act: Callable[[], object]) -> QAction:
    action = menu.addAction(text)
    action.setShortcut(QKeySequence(shortcut))
    action.triggered.connect(lambda: act())
    return action


def _tick(action: QAction, menu: QMenu, is_on: Callable[[], bool]) -> None:
    action.setCheckable(True)
    menu.aboutToShow.connect(lambda: action.setChecked(is_on()))


class Menus(QObject):
    def __init__(self, window: "Window") -> None:
        super().__init__(window)
        self._window, bar = window, window.menuBar()
        self.story = QActionGroup(self)  # of no use until a model is open
        self.story.setExclusive(False)
        self.story.setEnabled(False)
        self._fill_file(bar.addMenu(tr("&File")))
        self._fill_run(bar.addMenu(tr("&Run")))
        self._fill_view(bar.addMenu(tr("&View")))
        self._fill_help(bar.addMenu(tr("&Help")))

    def _fill_file(self, menu: QMenu) -> None:
        window = self._window
        _add(menu, tr("Model &library…"), "Ctrl+L", window.opener.browse)
        _add(menu, tr("&Open file…"), "Ctrl+O", window.opener.ask_file)
        _add(menu, tr("Open &folder…"), "Ctrl+Shift+O", window.opener.ask_folder)
        self.recent = menu.addMenu(tr("Open &recent"))
        menu.aboutToShow.connect(self._list_recent)
        _add(menu, tr("&Import results…"), "Ctrl+I", window.compare.ask_import)
        menu.addSeparator()
        _add(menu, tr("Export all charts as &PNG…"), "Ctrl+E", partial(window.export_page, "png"))
        _add(menu, tr("Export all charts as &SVG…"), "", partial(window.export_page, "svg"))
        _add(menu, tr("Export all charts as &CSV…"), "Ctrl+Shift+E", partial(window.export_page, "csv"))
        menu.addSeparator()
        _add(menu, tr("&Quit"), "Ctrl+Q", window.close)

    def _list_recent(self) -> None:
        self.recent.clear()
        for reference in self._window.settings.recent:
            name = as_caption(files.model_name(reference))
            _add(self.recent, name, "", partial(self._window.open_model, reference))
        self.recent.setEnabled(not self.recent.isEmpty())

    def _fill_run(self, menu: QMenu) -> None:
        window, composer = self._window, self._window.live.composer
        _add(menu, tr("&Run this page"), "Ctrl+R", self._run_page)
        _add(menu, tr("&Cancel loading or measuring"), "Ctrl+.", self._cancel)
        menu.addSeparator()
        for text, shortcut, control in (
            (tr("&Pause or continue"), "Ctrl+P", composer.pause),
            (tr("&Stop"), "Esc", composer.stop),
            (tr("&Keep going"), "Ctrl+G", composer.keep_going),
            (tr("Rea&ding pace"), "Ctrl+D", composer.reading),
            (tr("&Tour"), "Ctrl+T", composer.tour),
            (tr("&New conversation"), "Ctrl+N", composer.restart),
            (tr("S&weep sizes"), "", window.live.size_chart.sweep),
        ):
            action = self.story.addAction(_add(menu, text, shortcut, control.click))
            if control.isCheckable():
                _tick(action, menu, control.isChecked)
        self.backends = menu.addMenu(tr("&Backend"))
        self.backends.aboutToShow.connect(self._list_backends)
        self.story.addAction(self.backends.menuAction())

    def _run_page(self) -> None:
        if (main := self._window.page.main).isVisible():
            main.click()

    def _cancel(self) -> None:
        if self._window.activity.busy:
            self._window.bridge.cancel()

    def _list_backends(self) -> None:
        """The number keys belong to the buttons; here they are only shown."""
        self.backends.clear()
        for name, one in self._window.controls.buttons.items():
            if not one.isHidden():
                action = _add(self.backends, f"{as_caption(name)}\t{one.key}", "", one.click)
                action.setCheckable(True)
                action.setChecked(one.selected)
                action.setEnabled(not one.unavailable_reason)

    def _fill_view(self, menu: QMenu) -> None:
        window = self._window
        for number, page in enumerate(window.pages, 1):
            _add(menu, tr(page.heading), f"Alt+{number}", partial(window.turn_to, page))
        menu.addSeparator()
        schemes = {"system": tr("Follow the &system"), "light": tr("&Light"), "dark": tr("&Dark")}
        for scheme, text in schemes.items():
            action = _add(menu, text, "", partial(window.use_scheme, scheme))
            _tick(action, menu, lambda scheme=scheme: window.settings.scheme == scheme)
        menu.addSeparator()
        _add(menu, tr("&Clear the charts"), "Ctrl+K", window.live.history.clear)
        _add(menu, tr("&Reset the layout"), "", window.arrangement.reset)

    def _fill_help(self, menu: QMenu) -> None:
        window = self._window
        _add(menu, tr("&Manual"), "F1", lambda: manual.show(window, window.page.manual))
        _add(menu, tr("&Keys"), "Ctrl+/", partial(keys.show, window))
        _add(menu, tr("&About Llamascope"), "", lambda: about.show(window, window.bridge.machine.caption))
