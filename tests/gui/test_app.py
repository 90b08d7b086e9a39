import subprocess
import sys

import numpy as np
import pytest
from PySide6.QtGui import QColor, QImage

from llamascope.core.backend.options import BackendOptions
from llamascope.core.bench.live_trial import LivePlan
from llamascope.core.results.records import Record
from llamascope.core.system import paths
from llamascope.core.system.errors import UserError
from llamascope.gui import app, theme
from llamascope.kernels.registry import REGISTRY


def result(model, backend, tok_s, **test):
    record = Record(f"{model}M", f"shape:{model}M", backend, "f32", 1, model_n_params=model * 10**6, **test)
    return record.with_samples([0.9 * tok_s, 1.1 * tok_s])


def pixels_of(image, colour):
    image = image.convertToFormat(QImage.Format.Format_RGB32)
    pixels = np.frombuffer(image.constBits(), np.uint32).reshape(image.height(), -1)
    return np.argwhere(pixels.transpose() == QColor(colour).rgb()).tolist()


def test_the_window_is_measured_while_it_draws_and_settings_are_left_alone(qapp, stories):
    record = app.bench_window(REGISTRY, LivePlan(str(stories), BackendOptions("numpy"), 8, 1))
    assert (record.method, record.backend) == ("window", "numpy")
    assert record.avg_ts > 0 and record.frames_drawn > 0 and record.longest_stall_ms > 0
    assert not list(paths.home().iterdir())


def test_a_model_that_will_not_open_ends_the_measurement(qapp):
    with pytest.raises(UserError, match="There is no shape"):
        app.bench_window(REGISTRY, LivePlan("shape:3", BackendOptions("numpy"), 8, 1))


def test_one_model_gives_bars_as_long_as_the_speeds(qapp, tmp_path):
    app.save_chart([result(15, "cpu", 100, n_gen=8), result(15, "threads", 300, n_gen=8)], tmp_path / "a.png")
    image = QImage(str(tmp_path / "a.png"))
    slow, fast = (len(pixels_of(image, theme.LIGHT.backend(name))) for name in ("cpu", "threads"))
    assert fast / slow == pytest.approx(3, rel=0.15)


def test_several_models_give_lines_with_prompt_and_generation_apart(qapp, tmp_path):
    records = [result(size, "cuda", 9000 / size, n_prompt=8) for size in (15, 110)]
    records += [result(size, "cpu", 900 / size, n_gen=8) for size in (15, 110)]
    app.save_chart([*records, Record("7B", "shape:7B", "cpu", "f32", 1, error="Too big")], tmp_path / "a.png")
    image = QImage(str(tmp_path / "a.png"))
    prompt, generation = (
        [x for x, _ in pixels_of(image, theme.LIGHT.backend(name))] for name in ("cuda", "cpu")
    )
    assert max(prompt) < image.width() / 2 < min(generation)
    assert max(prompt) - min(prompt) > image.width() / 4


def test_a_chart_of_nothing_is_refused(qapp, tmp_path):
    with pytest.raises(UserError, match="Nothing could be measured"):
        app.save_chart([Record("7B", "shape:7B", "cpu", "f32", 1, error="Too big")], tmp_path / "a.png")


def test_the_window_is_built_without_anything_heavy():
    heavy = {
        "pyqtgraph",
        "numba",
        "cupy",
        "tokenizers",
        "huggingface_hub.hf_api",
        "bs4",
        "gguf",
        "jinja2",
        "matplotlib",
        "scipy",
    }
    script = (
        "import sys; from llamascope.gui import app; from llamascope.kernels.registry import REGISTRY;"
        "app.application(); app.Window(REGISTRY, app.Settings()).grab(); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True)
    assert "PySide6.QtWidgets" in done.stdout.split()
    assert heavy.isdisjoint(done.stdout.split())


def test_nothing_of_qts_is_imported_on_another_thread(stories):
    """PySide reads its table of classes without the GIL, so adding to it from a job can crash the window."""
    script = """
import sys, threading
from llamascope.gui import app
from llamascope.kernels.registry import REGISTRY
def hear(event, about):
    if event == "import" and about[0].startswith(("pyqtgraph", "PySide6")):
        threads.add(threading.current_thread().name)
threads = set()
sys.addaudithook(hear)
application = app.application()
window = app.Window(REGISTRY, app.Settings(backend="numpy"))
window.bridge.frame.connect(lambda: window.bridge.can_plot and application.exit())
with app.showing(window):
    window.open_model(sys.argv[1])
    application.exec()
print(*threads)
"""
    done = subprocess.run([sys.executable, "-P", "-c", script, stories], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["MainThread"]), done.stderr
