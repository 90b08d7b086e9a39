"""Measure two promises of the Compare page, in a scratch store.

    python scripts/check_compare.py noise -- shape:15M --backend numpy,cpu,threads -p 64 -n 32
    python scripts/check_compare.py history

`noise` runs `bench` again and again, each time in a new process, and compares every run with every other.
`history` stores 10,000 runs, and times the page from being opened to having listed them.
"""

# The `llamascope` package exists only once it is installed.
# pyright: reportMissingImports=false

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace

from llamascope.core.results.difference import differences
from llamascope.core.results.store import Heading, Store, new_uid
from llamascope.core.results.tables import to_markdown
from llamascope.core.system import paths
from llamascope.core.system.settings import Settings
from llamascope.gui import app
from llamascope.gui.window import Window
from llamascope.kernels.registry import REGISTRY


def bench(arguments: list[str]) -> None:
    command = [sys.executable, paths.PACKAGE / "main.py", "bench", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def noise(arguments: list[str], count: int) -> bool:
    for _ in range(count):
        bench(arguments)
    store, found = Store(), defaultdict(list)
    for pair in itertools.combinations([store.records(run.id) for run in store.runs()], 2):
        for one in differences(*pair):
            found[one.first.model, one.first.variant, one.first.asked_test].append(one)
    shares = {
        key: statistics.fmean(one.verdict == "within noise" for one in some) for key, some in found.items()
    }
    rows = [
        [
            *key,
            str(len(some)),
            f"{shares[key]:.1%}",
            f"{statistics.median(one.interval[1] / one.ratio - 1 for one in some):+.0%}",
        ]
        for key, some in found.items()
    ]
    print(to_markdown(("model", "backend", "test", "pairs", "within noise", "median reach"), rows))
    return min(shares.values()) >= 0.9


def history(count: int) -> bool:
    bench(["shape:15M", "--backend", "numpy,threads", "-p", "8", "-n", "8"])
    store = Store()
    copies = [replace(record, test_time="2000-01-01T00:00:00Z") for record in store.records(1)]
    store.merge(
        {Heading(new_uid(), f"Copy {number}", "bench", None, ""): copies for number in range(count - 1)}
    )
    application, window = app.application(), Window(REGISTRY, Settings())
    with app.showing(window):
        while not window.bridge.can_plot:
            application.processEvents()
        start, page = time.perf_counter(), window.compare
        window.turn_to(page)
        page.tabs.setCurrentIndex(1)
        while len(page.history.items) < count or not page.table.items:
            application.processEvents()
            time.sleep(0.001)
        window.grab()
        seconds = time.perf_counter() - start
    print(
        f"{count:,} runs ({store.path.stat().st_size / 1e6:.0f} MB) were listed and drawn in {seconds:.2f} s."
    )
    return seconds < 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=("noise", "history"))
    parser.add_argument("bench", nargs="*", help="the arguments of `bench`, for noise")
    parser.add_argument("--runs", type=int, help="by default 20 for noise and 10,000 for history")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as os.environ["LLAMASCOPE_HOME"]:
        if options.check == "noise":
            kept = noise(options.bench or ["shape:15M"], options.runs or 20)
        else:
            kept = history(options.runs or 10_000)
    sys.exit(0 if kept else 1)


if __name__ == "__main__":
    main()
