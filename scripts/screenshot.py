"""Save a picture of the real window after a tour and a size sweep.

    python scripts/screenshot.py SmolLM2-135M-Instruct window.png --size 1280x720 --scheme dark

With several sizes or schemes, each picture's name says which it is. Your own runs are left alone.
"""

# The `llamascope` package exists only once it is installed.
# pyright: reportMissingImports=false

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QEventLoop, QTimer

from llamascope.core import events
from llamascope.core.results.store import Store
from llamascope.core.settings import Settings
from llamascope.gui import app, export
from llamascope.gui.window import Window
from llamascope.kernels.registry import LADDER


def pause(seconds: float) -> None:
    loop = QEventLoop()
    QTimer.singleShot(round(1000 * seconds), loop.quit)
    loop.exec()


def wait(what: str, done: Callable[[], object], limit_s: float = 500) -> None:
    print(what, file=sys.stderr)
    deadline = time.monotonic() + limit_s
    pause(0.3)
    while not done():
        if time.monotonic() > deadline:
            sys.exit(f"{what} took more than {limit_s:.0f} s.")
        pause(0.1)


def fill(window: Window, model: str, sweep: bool) -> None:
    live, bridge = window.live, window.bridge
    window.open_model(model)
    wait("Opening", lambda: window.banner.isVisible() or (window.model and bridge.state == "ended"))
    if window.model is None:
        sys.exit(1)
    live.history.clear()
    live.composer.tour.click()
    wait("Touring", lambda: bridge.state == "ended")
    if sweep:
        live.size_chart.sweep.click()
        wait("Sweeping", live.size_chart.sweep.isEnabled)


def compare(window: Window) -> None:
    form = window.compare.form
    window.turn_to(window.compare)
    wait("Planning", form.run.isEnabled)
    form.run.click()
    wait("Sweeping", form.picker.isEnabled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--size", default="1280x720", help="one or more, such as 1280x720,1920x1080")
    parser.add_argument("--scheme", default="light", help="light, dark or light,dark")
    parser.add_argument("--no-sweep", action="store_true", help="leave out the size sweep")
    parser.add_argument("--compare", action="store_true", help="show Compare's default sweep instead")
    options = parser.parse_args()
    looks = list(itertools.product(options.size.split(","), options.scheme.split(",")))

    app.application()
    scratch = tempfile.TemporaryDirectory()
    window = Window(LADDER, Settings(), Store(Path(scratch.name, "runs.sqlite")))
    window.bridge.listeners.append(
        lambda e: isinstance(e, events.Problem) and print(e.message, file=sys.stderr)
    )
    with scratch, app.showing(window):
        if options.compare:
            window.open_model(options.model, run=False)
            wait("Opening", lambda: window.model)
            compare(window)
        else:
            fill(window, options.model, not options.no_sweep)
        for size, scheme in looks:
            window.use_scheme(scheme)
            window.resize(*map(int, size.split("x")))
            pause(1)
            path = options.picture
            path = path.with_stem(f"{path.stem}-{size}-{scheme}") if len(looks) > 1 else path
            path.write_bytes(export.png(window.grab().toImage()))
            print(path)


if __name__ == "__main__":
    main()
