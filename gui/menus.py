"""The menu bar, which also holds the keyboard shortcuts."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtGui import QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu

from ..core.settings import SCHEMES
from .widgets import files

if TYPE_CHECKING:
    from .window import Window


def _add(menu: QMenu, text: str, keys: str, act: Callable[[], object]) -> None:
    action = menu.addAction(text)
    action.setShortcut(QKeySequence(keys))
    action.triggered.connect(lambda: act())


def add_menus(window: "Window") -> QMenu:
    """Gives the Run menu, which is of no use until a model is open."""
    bar, composer = window.menuBar(), window.live.composer

    menu = bar.addMenu("&File")
    _add(menu, "Model &library…", "Ctrl+L", window.browse)
    _add(menu, "&Open file…", "Ctrl+O", window.ask_model)
    _add(menu, "Open &folder…", "Ctrl+Shift+O", lambda: window.open_model(files.ask_folder(window)))
    _add(menu, "&Import results…", "Ctrl+I", window.compare.ask_import)
    menu.addSeparator()
    _add(menu, "Export all charts as &PNG…", "Ctrl+E", partial(window.export_page, "png"))
    _add(menu, "Export all charts as &SVG…", "", partial(window.export_page, "svg"))
    _add(menu, "Export all charts as &CSV…", "Ctrl+Shift+E", partial(window.export_page, "csv"))
    menu.addSeparator()
    _add(menu, "&Quit", "Ctrl+Q", window.close)

    run_menu = bar.addMenu("&Run")
    for text, keys, control in (
        ("&Run", "Ctrl+R", composer.run),
        ("&Pause or continue", "Ctrl+P", composer.pause),
        ("&Stop", "Esc", composer.stop),
        ("&Tour", "Ctrl+T", composer.tour),
        ("&New conversation", "Ctrl+N", composer.restart),
        ("S&weep sizes", "", window.live.size_chart.sweep),
    ):
        _add(run_menu, text, keys, control.click)

    menu = bar.addMenu("&View")
    for number, (name, page) in enumerate(window.pages.items(), 1):
        _add(menu, name, f"Alt+{number}", partial(window.turn_to, page))
    menu.addSeparator()
    schemes = QActionGroup(menu)
    for scheme in SCHEMES:
        _add(
            menu,
            "Follow the &system" if scheme == "system" else f"&{scheme.title()}",
            "",
            partial(window.use_scheme, scheme),
        )
        action = schemes.addAction(menu.actions()[-1])
        action.setCheckable(True)
        action.setChecked(scheme == window.settings.scheme)
    menu.addSeparator()
    _add(menu, "&Clear the charts", "Ctrl+K", window.live.history.clear)
    return run_menu
