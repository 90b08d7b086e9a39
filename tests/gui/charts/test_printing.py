import csv
import io
import itertools
import threading
from xml.etree import ElementTree

import pytest
from PySide6.QtCore import QRectF
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication, QMenu

from llamascope.core.results.exports import Result
from llamascope.core.results.selection import Selection
from llamascope.gui import theme
from llamascope.gui.charts import chart_data, export, gallery, print_text, printing, scales
from llamascope.gui.charts.chart import Chart
from llamascope.gui.charts.legend import Key
from llamascope.gui.charts.print_layout import WIDTH, Layout
from support.results import record


@pytest.fixture
def size_panel(qapp, qtbot):
    def size_panel(backends, sizes=(15, 42, 110), **fields):
        records = [
            record([900 / size] * 2, backend=backend, model=f"{size}M", model_n_params=size * 10**6, **fields)
            for backend in backends
            for size in sizes
        ]
        qtbot.addWidget(chart := gallery.SpeedBySize(Selection().show(list(map(Result, records)))))
        return chart.panel()

    return size_panel


def texts(svg):
    return [one.text for one in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_a_figure_is_white_wide_and_keeps_users_text_as_it_is(size_panel, monkeypatch):
    monkeypatch.setattr(theme, "_current", theme.DARK)
    name = r"$\frac{a$ <b>&_^"
    panel = size_panel(["cpu", name], cpu_info="$x$")
    assert theme.current() is theme.DARK
    assert panel.sketch.series[0].colour.startswith(theme.LIGHT.backend("cpu"))
    files = export.render([panel], "png", "svg", "pdf")
    image = QImage.fromData(files["png"])
    assert image.width() >= 1800 and image.pixelColor(2, 2).name() == "#ffffff"
    assert files["pdf"].startswith(b"%PDF")
    assert {"15M", "42M", "110M", "cpu", name, "Measured on $x$."} <= set(texts(files["svg"]))


def test_no_words_overlap_or_leave_the_page_although_the_lines_and_sizes_coincide(size_panel):
    names = [f"kernel {number}" + " with a long name" * (number % 3) for number in range(30)]
    layout = Layout(size_panel(names, sizes=(15, 110, 135, 1700), cpu_info="A long name " * 30))
    boxes = []
    for one in (one for one in layout.words if not one.upright):
        width = print_text.width(one.text, one.size, one.bold)
        left = one.x - width * {"left": 0, "center": 0.5, "right": 1}[one.align]
        boxes.append((left, one.y - one.size / 2, left + width, one.y + one.size / 2, one.text))
    assert all(box[0] >= 0 and box[2] <= WIDTH and box[1] >= 0 and box[3] <= layout.height for box in boxes)
    for one, other in itertools.combinations(boxes, 2):
        assert one[2] <= other[0] or other[2] <= one[0] or one[3] <= other[1] or other[3] <= one[1]
    written = " ".join(box[4] for box in boxes)
    assert all(name in written for name in [*names, "110M", "135M"])


def test_a_character_that_the_usual_font_lacks_gets_a_font_that_has_it():
    from matplotlib import font_manager

    assert print_text.fonts_for("15M ×2 µs") == [print_text.USUAL_FONT]
    *_, found = print_text.fonts_for(
        "\u2316"
    )  # Matplotlib's own STIX has it, so every machine can test this.
    assert font_manager.get_font(font_manager.findfont(found)).get_char_index(0x2316)


def test_the_menu_exports_any_chart_and_draws_off_the_windows_thread(user, stories, tmp_path, monkeypatch):
    def render(*arguments):
        drawn_on.append(threading.current_thread())
        return really(*arguments)

    def choose(chart, words):
        actions = (action for menu in chart.findChildren(QMenu) for action in menu.actions())
        next(action for action in actions if words in action.text()).trigger()

    drawn_on, really = [], printing.render
    monkeypatch.setattr(printing, "render", render)
    user.open(stories)
    charts = {chart.name: chart for chart in user.live.charts}
    (live,) = user.live.history.live_results()

    user.will_save(path := tmp_path / "sizes.csv")
    choose(charts["sizes"], "Chart data")
    (row,) = csv.DictReader(io.StringIO(path.read_text("utf-8")))
    assert (int(row["parameters"]), float(row["tok/s"])) == (
        live.model_n_params,
        pytest.approx(live.avg_ts, 1e-4),
    )
    assert chart_data.table(charts["speed"].panel()).headings[2:4] == ["time (s)", "tok/s"]

    user.will_save(path := tmp_path / "speed.svg")
    choose(charts["speed"], "SVG")
    user.wait(path.exists)
    assert {"numpy", "memory limit"} <= set(texts(path.read_bytes()))
    QApplication.clipboard().clear()
    choose(charts["sizes"], "Copy")
    user.wait(lambda: QApplication.clipboard().image().width() >= 1800)
    assert len(drawn_on) == 2 and threading.main_thread() not in drawn_on


class Lanes(Chart):
    """A chart that knows nothing of print."""

    def draw(self):
        nanoseconds = scales.Scale(0, 4e6, ((0, "0 ms"), (2e6, "2 ms"), (4e6, "4 ms")))
        with self.plot.drawing(nanoseconds, scales.rows(["=main", "worker"])):
            self.plot.boxes([QRectF(0, -0.4, 5e5, 0.8), QRectF(5e5, -1.4, 3e6, 0.8)], ["#ff0000", "#0000ff"])
        self.explain([Key("qkv", "#ff0000", "s"), Key("out", "#0000ff", "s")])


def test_chart_data_is_read_off_the_axes_and_the_legend(qapp, qtbot):
    qtbot.addWidget(chart := Lanes("Lanes"))
    assert chart_data.csv(chart.panel()).splitlines() == [
        "row,part,start (ms),length (ms)",
        "'=main,qkv,0,0.5",
        "worker,out,0.5,3",
    ]
