import csv
import io

import pytest
from PySide6.QtCore import QPointF, Qt

from llamascope.core.results.exports import Result, stored
from llamascope.core.results.selection import Selection
from llamascope.core.results.store import Store
from llamascope.gui.charts import chart_data, gallery
from llamascope.gui.charts.sketch import Boxes, Dots
from support.results import record


def at_half_the_limit(tok_s, **fields):
    return record((0.9 * tok_s, tok_s, 1.1 * tok_s), gb_s=10, limit_gb_s=20, **fields)


LARGE = {"model": "110M", "model_filename": "shape:110M", "model_n_params": 109_529_856}
TIMED = {"kernel_us": {"norm+qkv": 800}, "kernel_stddev_us": {"norm+qkv": 8}, "stage_bytes": {"qkv": 10**7}}
THREADS = {"thread_user_s": {"main": 0.5}, "thread_system_s": {"main": 0.25}, "thread_wall_s": 1.0}
GRID = [
    at_half_the_limit(100, backend="cpu-naive", **TIMED, **THREADS),
    at_half_the_limit(20, backend="cpu-naive", **TIMED, **LARGE),
    at_half_the_limit(400, backend="threads"),
    at_half_the_limit(700, backend="threads", n_threads=2),
    at_half_the_limit(300, backend="threads", n_depth=1024),
    record((4000, 5000, 6000), backend="threads", n_prompt=512),
    at_half_the_limit(9000, backend="cuda", tok_j=30, stddev_tok_j=1, gpu_power_w=300, gpu_info="A <GPU>"),
]
SPEEDS = [(100, 10, 200), (400, 40, 800), (700, 70, 1400), (9000, 900, 18000)]
RELATIVE = 0.1 * 2**0.5
LIMITED = "standard deviation", "limit"


@pytest.fixture
def chart_of(qapp, qtbot):
    def chart_of(name, records):
        (kind,) = (kind for kind in gallery.CHARTS if kind.name == name)
        results = [one if isinstance(one, Result) else Result(one) for one in records]
        qtbot.addWidget(chart := kind(Selection().show(results)))
        return chart

    return chart_of


def data(chart, *headings):
    rows = csv.DictReader(io.StringIO(chart_data.csv(chart.panel())))
    return [tuple(float(row[heading]) if row[heading] else None for heading in headings) for row in rows]


@pytest.mark.parametrize(
    ("name", "headings", "figures"),
    [
        ("size", ("tok/s", *LIMITED), [(100, 10, None), (20, 2, None), (400, 40, None), *SPEEDS[2:]]),
        (
            "threads",
            ("threads", "speed-up over one thread (×)", "standard deviation"),
            [(1, 1, None), (2, 2, None), (1, 1, None), (2, 1, None), (1, 1, 0.1), (2, 1.75, 1.75 * RELATIVE)],
        ),
        ("efficiency", ("efficiency (%)",), [(100,), (100,), (100,), (50,), (100,), (87.5,)]),
        ("depth", ("tok/s", *LIMITED), [SPEEDS[1], (300, 30, 600)]),
        ("speed", ("tok/s", *LIMITED), SPEEDS),
        (
            "speed-up",
            ("speed-up over cpu-naive", *LIMITED),
            [(1, 0.1, 2), *((times, times * RELATIVE, 2 * times) for times in (4, 7, 90))],
        ),
        ("prompt", ("tok/s", *LIMITED), [(5000, 1000, None), SPEEDS[1]]),
        (
            "kernels",
            ("parameters", "µs a token", *LIMITED),
            [(15e6, 800, 8, 500), (109_529_856, 800, 8, 500)],
        ),
        ("energy", ("tok/J", *LIMITED), [(30, 1, 60)]),
        ("thread-time", ("user time (s)", "system time (s)", "elapsed (s)"), [(0.5, 0.25, 1)]),
    ],
)
def test_each_chart_draws_its_figures_with_spread_and_limit(chart_of, name, headings, figures):
    chart = chart_of(name, GRID)
    chart.refresh()
    assert data(chart, *headings) == [
        tuple(value and pytest.approx(value, rel=1e-5) for value in one) for one in figures
    ]
    assert "A processor" in chart.panel().hardware and "3 repetitions" in chart.panel().remarks


def test_the_baseline_can_be_chosen_and_namesakes_are_told_apart(chart_of):
    imported = [
        record([speed] * 2, backend="llama-bench", settings={"poll": "50", "ngl": ngl})
        for speed, ngl in ((10, "0"), (50, "99"))
    ]
    chart = chart_of("speed-up", imported)
    assert chart.options() == ["llama-bench, ngl=0", "llama-bench, ngl=99"]
    chart.pick("llama-bench, ngl=99")
    assert data(chart, "speed-up over llama-bench, ngl=99") == [(0.2,), (1,)]


def test_threads_with_no_baseline_show_their_speeds(chart_of):
    chart = chart_of(
        "threads", [record([10 * count], backend="threads", n_threads=count) for count in (2, 4)]
    )
    assert data(chart, "threads", "tok/s") == [(2, 20), (4, 40)]


def test_sizes_tick_at_the_models_and_thread_counts_have_marks_of_their_own(chart_of):
    sketch = chart_of("size", GRID).panel().sketch
    assert [words for _, words in sketch.x.ticks] == ["15M", "110M"]
    marks = {one.name: (one.colour, one.symbol) for one in sketch.series}
    assert marks["threads"] != marks["threads ×2"]
    backwards = chart_of("size", GRID[::-1]).panel().sketch  # Results arrive as they finish.
    assert {one.name: (one.colour, one.symbol) for one in backwards.series} == marks


@pytest.mark.parametrize(("fastest", "mark"), [(30, Boxes), (3000, Dots)])
def test_bars_start_at_zero_and_become_dots_on_a_log_axis(chart_of, fastest, mark):
    sketch = chart_of("speed", [record([1]), record([fastest], backend="cuda")]).panel().sketch
    assert {type(one) for one in sketch.marks} == {mark} and sketch.x.log == (mark is Dots)


def test_tests_and_runs_are_named_in_words(chart_of):
    for _ in range(2):
        Store().keep("bench", [record(n_gen=4), record(n_gen=8)])
    assert chart_of("speed", stored(Store())).slice()[0][0] == "cpu, run 1, 4 generated tokens"


def test_a_single_bar_leaves_a_tall_card_mostly_empty(chart_of, qtbot):
    chart = chart_of("speed", [record()])
    chart.resize(1500, 800)
    chart.show()
    chart.refresh()
    qtbot.waitUntil(lambda: chart.plot.isVisible() and chart.plot.height() < 100)


def test_many_threads_are_averaged_on_a_small_card_and_printed_each(chart_of):
    user_s = {"main": 0.1} | {f"cpu-{number}": 0.5 + 0.2 * (number % 2) for number in range(16)}
    times = {"thread_user_s": user_s, "thread_system_s": dict.fromkeys(user_s, 0.0), "thread_wall_s": 1.0}
    chart = chart_of("thread-time", [record(backend="threads", n_threads=16, **times)])
    chart.resize(440, 250)
    chart.refresh()
    assert [words for _, words in chart.plot.sketch.right.ticks] == ["10% + 0%", "60% + 0%"]
    assert len(chart.panel().sketch.y.ticks) == 17


def test_a_click_on_a_stages_curve_picks_it(chart_of, qtbot):
    times = {"kernel_us": {"norm+qkv": 800, "attention": 100}}
    chart = chart_of("kernels", [record(**times), record(**times, **LARGE)])
    chart.resize(500, 400)
    chart.show()
    chart.refresh()
    qtbot.waitUntil(lambda: chart.plot.height() > 200)
    view = chart.plot.centralWidget.getViewBox()
    for stage, us in (("attention", 110), ("qkv", 750)):
        at = view.mapViewToScene(QPointF(chart.plot.spot(4e7, us).topLeft())).toPoint()
        with qtbot.waitSignal(chart.stage_picked) as picked:
            qtbot.mouseClick(chart.plot.viewport(), Qt.MouseButton.LeftButton, pos=at)
        assert picked.args == [stage, "cpu"]
