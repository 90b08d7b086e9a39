"""What main.py calls: open the window, measure it, or draw a chart without it."""

import contextlib
import gc
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QEvent, QEventLoop, QObject, QTimer, QtMsgType, qInstallMessageHandler
from PySide6.QtWidgets import QApplication

from ..core.backend.registry import BackendRegistry
from ..core.bench.live_trial import LivePlan, LiveTrial
from ..core.results.exports import Result
from ..core.results.records import Record
from ..core.results.report import Picture
from ..core.results.store import Store
from ..core.system import paths, qt_libraries
from ..core.system.errors import UserError
from ..core.system.settings import Settings
from . import faults, language
from .charts import export, gallery
from .charts.chart import Chart
from .window import Window

_SWITCH_INTERVAL_S = 0.001 if sys.platform == "win32" else 0.0002  # Windows rounds down to milliseconds
_COLLECT_MS = 250
_FULL_COLLECTION_S = 60

Choose = Callable[[Sequence[Result]], Iterable[Chart]]


def has_display() -> bool:
    named = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")))
    return named or sys.platform in ("win32", "darwin")


@contextlib.contextmanager
def _explaining_a_failed_start() -> Iterator[None]:
    """When it cannot reach a display Qt aborts the process, so its last message is the only chance."""
    said: list[str] = []

    def hear(kind: QtMsgType, context: object, message: str) -> None:
        said.append(message)
        if kind == QtMsgType.QtFatalMsg:
            otherwise = (
                f"Qt could not open the display: {said[0].splitlines()[0].rstrip('. ')}. "
                "Check DISPLAY and QT_QPA_PLATFORM, or use a command that needs no display."
            )
            print(qt_libraries.cure() or otherwise, file=sys.stderr, flush=True)
            os._exit(2)

    before = qInstallMessageHandler(hear)
    try:
        yield
    finally:
        qInstallMessageHandler(before)
    for message in said:
        print(message, file=sys.stderr)


def application(offscreen: bool = False) -> QApplication:
    """Windows and macOS always have a display, and their offscreen plug-in has no fonts."""
    if isinstance(existing := QApplication.instance(), QApplication):
        return existing
    offscreen = (offscreen and sys.platform not in ("win32", "darwin")) or not has_display()
    with _explaining_a_failed_start():
        app = QApplication(["llamascope", *(("-platform", "offscreen") if offscreen else ())])
    app.setApplicationName("Llamascope")
    app.setStyle("Fusion")
    return app


@contextlib.contextmanager
def showing(window: Window) -> Iterator[None]:
    """Show `window` and start its engine, with the interpreter set up for a window beside a busy thread.

    A frame takes the GIL hundreds of times, and by default would wait 5 ms for each. And the cycle collector
    must not destroy Qt's objects on the engine's thread, nor make a full pass while tokens are being timed.
    """
    interval_s, collecting, last_full_s = sys.getswitchinterval(), gc.isenabled(), time.monotonic()

    def collect() -> None:
        nonlocal last_full_s
        full = window.bridge.state != "running" and time.monotonic() - last_full_s > _FULL_COLLECTION_S
        gc.collect(2 if full else 1)
        last_full_s = time.monotonic() if full else last_full_s

    collector = QTimer(window, interval=_COLLECT_MS)
    collector.timeout.connect(collect)
    collector.start()
    gc.disable()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    try:
        window.show()
        window.bridge.start()
        yield
    finally:
        collector.stop()
        if window.isVisible():
            window.close()
        sys.setswitchinterval(interval_s)
        if collecting:
            gc.enable()


def run_window(registry: BackendRegistry, reference: str | None) -> int:
    if not has_display():
        raise UserError(
            "There is no display to open the window on. Set DISPLAY, or use a command that needs none, "
            "such as `generate` or `bench`."
        )
    app = application()
    language.install()
    window = Window(registry, Settings.load())
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: QTimer.singleShot(0, app, lambda: app.exit(0)))
    if reference:
        window.open_model(reference)
    elif window.settings.recent:
        window.open_model(window.settings.recent[0], run=False)
    with faults.shown_over(window), showing(window):
        return app.exec()


class FrameWatch(QObject):
    """Counts the times that a window is drawn, and finds the longest that its event loop was held up."""

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self.frames, self.longest_stall_ms = 0, 0.0
        self._last_s = time.perf_counter()
        window.installEventFilter(self)
        window.bridge.frame.connect(self._tick)

    def _tick(self) -> None:
        """The time from one frame to the next, so never less than a frame's 33 ms."""
        then, self._last_s = self._last_s, time.perf_counter()
        self.longest_stall_ms = max(self.longest_stall_ms, 1000 * (self._last_s - then))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        self.frames += event.type() == QEvent.Type.UpdateRequest
        return False


def bench_window(registry: BackendRegistry, plan: LivePlan) -> Record:
    application()
    with tempfile.TemporaryDirectory() as folder:  # `bench` stores the result; the page's own copy is spare.
        return _watch(Window(registry, Settings(), Store(Path(folder, "runs.sqlite"))), plan)


def _watch(window: Window, plan: LivePlan) -> Record:
    loop = QEventLoop()
    trial, watch = LiveTrial(plan, window.bridge.send), FrameWatch(window)

    def follow() -> None:
        if not trial.measuring:
            watch.frames, watch.longest_stall_ms = 0, 0.0
        if trial.done:
            loop.quit()

    window.bridge.listeners.append(trial.hear)
    window.bridge.frame.connect(follow)
    window.closed.connect(loop.quit)
    with showing(window):
        loop.exec()
    window.deleteLater()
    if not trial.done:
        raise UserError("The window was closed before the run had finished.")
    return replace(trial.record("window"), frames_drawn=watch.frames, longest_stall_ms=watch.longest_stall_ms)


@contextlib.contextmanager
def _charts(choose: Choose, results: Sequence[Result]) -> Iterator[Sequence[Chart]]:
    """Charts that belong to no window, and are deleted afterwards."""
    application(offscreen=True)
    charts = list(choose(results))
    try:
        yield charts
    finally:
        for chart in charts:
            chart.deleteLater()
            QApplication.sendPostedEvents(chart, QEvent.Type.DeferredDelete)


def _save(choose: Choose, results: Sequence[Result], path: Path) -> None:
    with _charts(choose, results) as charts:
        panels = [panel for chart in charts if (panel := chart.panel())]
    if not panels:
        raise UserError(f"Nothing could be measured, so there is no chart to save as {path}.")
    form = path.suffix.lower().removeprefix(".")
    paths.write_whole(path, export.render(panels, form)[form])


def save_chart(records: Sequence[Record], path: Path) -> None:
    _save(gallery.speed_charts, [Result(record) for record in records], path)


def save_overview(results: Sequence[Result], path: Path) -> None:
    _save(gallery.every_chart, results, path)


def report_pictures(results: Sequence[Result]) -> list[Picture]:
    with _charts(gallery.every_chart, results) as charts:
        return [export.for_print(chart, number) for number, chart in enumerate(charts, 1)]
