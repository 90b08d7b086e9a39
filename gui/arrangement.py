"""The window's size and dividers, from one launch to the next."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from ..core.system.settings import Settings
from .widgets.basics import Splitter


class Arrangement:
    def __init__(self, window: QWidget, settings: Settings) -> None:
        self._window, self._settings = window, settings
        self._splitters = window.findChildren(Splitter)
        window.resize(*(min(side, 16384) for side in settings.window_size))
        if settings.maximised:
            window.setWindowState(Qt.WindowState.WindowMaximized)
        for splitter in self._splitters:
            sizes = settings.splitters.get(splitter.objectName(), [])
            if len(sizes) == splitter.count():
                splitter.setSizes(sizes)
            splitter.splitterMoved.connect(partial(self._moved, splitter))

    def _moved(self, splitter: Splitter, *_: int) -> None:
        """Only what the user has dragged is kept: a page that was never shown has no true sizes."""
        self._settings.splitters[splitter.objectName()] = splitter.sizes()

    def reset(self) -> None:
        self._settings.splitters.clear()
        for splitter in self._splitters:
            splitter.setSizes(splitter.first_sizes)

    def note_size(self) -> None:
        window = self._window
        self._settings.maximised = window.isMaximized()
        if not (window.isMaximized() or window.isFullScreen()):
            self._settings.window_size = [window.width(), window.height()]
