"""An exception that nobody expected, on any thread, is logged and shown, and the window carries on."""

import contextlib
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QMessageBox, QWidget

from ..core.system import log
from ..core.system.errors import explain
from .language import tr

_LOOK_MS = 200


class FaultDialog(QMessageBox):
    """Each place in the code is logged and shown once: a fault in drawing comes again with every frame."""

    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        self._seen: set[object] = set()
        self._waiting: deque[tuple[str, str]] = deque()
        self.setIcon(QMessageBox.Icon.Critical)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWindowTitle(tr("Unexpected error"))
        self.setStandardButtons(QMessageBox.StandardButton.Close)
        self.timer = QTimer(self, interval=_LOOK_MS)
        self.timer.timeout.connect(self._show_next)

    def note(self, error: BaseException) -> bool:
        """Any thread may call this. Returns whether `error` is new."""
        frames = traceback.extract_tb(error.__traceback__)
        place = type(error), *((frame.filename, frame.lineno) for frame in frames[-1:])
        if place in self._seen:
            return False
        self._seen.add(place)
        self._waiting.append((explain(error), "".join(traceback.format_exception(error))))
        return True

    def catch(self, error: BaseException | None) -> None:
        if error and self.note(error):
            log.write(error)

    def _show_next(self) -> None:
        if self._waiting and not self.isVisible():
            cause, details = self._waiting.popleft()
            words = tr(
                "Llamascope ran into a fault of its own. You can carry on, and your runs are kept.\n\n"
                "{cause}\n\nThe details are below, and its log is {log}.",
                cause=cause[:500],
                log=log.path(),
            )
            self.setText(words)
            self.setDetailedText(details)
            self.open()


@contextlib.contextmanager
def shown_over(window: QWidget) -> Iterator[FaultDialog]:
    dialog, hooks = FaultDialog(window), (sys.excepthook, threading.excepthook)
    sys.excepthook = lambda kind, error, trace: dialog.catch(error)
    threading.excepthook = lambda raised: dialog.catch(raised.exc_value)
    log.watchers.append(dialog.note)
    dialog.timer.start()
    try:
        yield dialog
    finally:
        dialog.timer.stop()
        dialog.hide()
        log.watchers.remove(dialog.note)
        sys.excepthook, threading.excepthook = hooks
