import xml.etree.ElementTree as ElementTree

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QFileDialog, QInputDialog

from llamascope.core.engine import events
from llamascope.core.results.exports import Result, stored
from llamascope.core.results.selection import Selection
from llamascope.core.results.store import Store
from llamascope.gui.bridge import Measuring
from llamascope.gui.charts import export, gallery, marks, results
from llamascope.gui.compare import runs
from support.results import llama_bench_text, record


def turn_to_compare(user):
    page = user.window.compare
    user.window.turn_to(page)
    user.wait(page.form.run.isEnabled)
    return page


def tick(ticks, *values):
    for value, one in ticks.buttons.items():
        one.setChecked(value in values)


def column(listing, name):
    model = listing.model()
    place = [
        model.headerData(index, Qt.Orientation.Horizontal) for index in range(model.columnCount())
    ].index(name)
    return [model.index(row, place).data() for row in range(model.rowCount())]


def click_row(user, listing, row, modifier=Qt.KeyboardModifier.NoModifier):
    place = listing.visualRect(listing.model().index(row, 0)).center()
    user.qtbot.mouseClick(listing.viewport(), Qt.MouseButton.LeftButton, modifier, place)


def export_action(page, words):
    next(action for action in page.exporter.menu().actions() if action.text() == words).trigger()


def small_sweep(user, stories):
    page = turn_to_compare(user)
    form = page.form
    tick(form.models.shapes)
    assert (form.estimate.text(), form.run.isEnabled()) == ("Tick at least one model.", False)
    form.models.offer(str(stories))
    tick(form.backends, "numpy", "cpu")
    tick(form.tests, "tg")
    tick(form.depths, 0, 512)
    assert form.estimate.text().startswith("4 results, about")
    user.click(form.run)
    user.wait(lambda: Measuring(None) in user.heard and not any(chart.stale for chart in page.charts))
    return page


def test_a_sweep_fills_the_table_and_the_charts_and_is_stored(user, stories, tmp_path):
    page = small_sweep(user, stories)
    assert column(page.table, "backend") == ["numpy", "cpu"] * 2
    assert all("needs 640 positions" in note for note in column(page.table, "note")[2:])
    assert [one.record for one in page.selection.results] == Store().records(1)
    assert [chart.name for chart in page.charts if chart.plot.isVisible()] == ["speed-up", "speed"]
    assert user.window.size().toTuple() == (1280, 720)

    page.table.header().setSortIndicator(6, Qt.SortOrder.DescendingOrder)
    speeds = [one.record.avg_ts for one in page.table.items]
    assert speeds[0] > speeds[1] and speeds[2:] == [None, None]
    assert [row["backend"] for row in user.exported_rows(tmp_path / "charts.csv")] == ["numpy", "cpu"]
    export_action(page, "Copy as Markdown")
    assert f"{speeds[0]:,.1f} ±" in QApplication.clipboard().text()
    page.charts[0].export_asked.emit("copy")
    assert QApplication.clipboard().image().width() > 2 * page.charts[0].width()
    user.will_save(tmp_path / "report")
    export_action(page, "Report folder…")
    user.wait((tmp_path / "report/01-speed-up.png").exists)
    assert "--backend numpy,cpu" in (tmp_path / "report/index.html").read_text(encoding="utf-8")
    assert not user.all(events.Problem)


def test_with_a_damaged_store_a_sweep_is_still_shown(user, stories):
    Store().path.write_bytes(damage := b"junk" * 999)
    page = small_sweep(user, stories)
    assert "damaged" in user.problem()
    assert len(page.table.items) == 4
    assert Store().path.read_bytes() == damage


def test_an_experiment_starts_with_one_click_and_can_be_cancelled(user, stories):
    user.open(stories)
    page = turn_to_compare(user)
    user.click(page.form.experiments["size"])
    user.wait(lambda: page.form.run.text() == "Cancel")
    user.click(page.form.run)
    user.wait(lambda: Measuring(None) in user.heard)
    user.click(page.form.experiments["precision"])
    user.wait(lambda: user.heard.count(Measuring(None)) == 2)
    assert list(dict.fromkeys(column(page.table, "precision"))) == ["f32", "f16", "q8_0", "q4_0"]
    assert page.summary.text().endswith("Precision")


def test_a_story_is_stored_with_its_samples_and_its_profile(user, stories):
    user.open(stories)
    page = turn_to_compare(user)
    user.wait(lambda: page.table.items)
    ((kept, run),) = stored(Store())
    (live,) = user.live.history.live_results()
    assert (run.kind, run.has_profile, kept.n_gen, kept.avg_ts) == ("live", True, 24, live.avg_ts)
    assert min(kept.samples_ts) <= kept.avg_ts <= max(kept.samples_ts) and len(kept.samples_ts) == 12
    page.tabs.setCurrentIndex(1)
    user.click(page.history.profile)
    assert user.window.profile.isVisible()


def test_runs_are_overlaid_compared_named_filtered_and_deleted(user, monkeypatch, tmp_path):
    for name, samples in (("old", (99, 100, 101)), ("<b>new", (198, 200, 202))):
        Store().keep("bench", [record(samples)], name)
    page = turn_to_compare(user)
    history = page.history
    page.tabs.setCurrentIndex(1)
    user.wait(lambda: column(page.table, "tok/s") == ["200.0 ± 2.0"])
    click_row(user, history, 1, Qt.KeyboardModifier.ControlModifier)
    user.wait(lambda: page.differences.items)
    assert (column(page.differences, "change"), column(page.differences, "verdict")) == (
        ["+100.0%"],
        ["faster"],
    )
    assert [name for name, _ in page.charts[0].slice()] == ["cpu, #1", "cpu, #2"]
    user.wait(lambda: "#1 is old; #2 is <b>new." in page.charts[0].note.text())

    (tmp_path / "theirs.csv").write_text(llama_bench_text("csv"), "utf-8")
    monkeypatch.setattr(
        QFileDialog, "getOpenFileNames", lambda *_, **__: ([str(tmp_path / "theirs.csv")], "")
    )
    user.menu("Import results")
    user.wait(lambda: column(page.table, "run") == ["1", "2", "3", "3"])

    history.filter.setText("OLD")
    click_row(user, history, 0)
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("older", True))
    user.click(history.rename)
    user.wait(lambda: page.summary.text() == "#1 older")
    monkeypatch.setattr(runs, "confirm", lambda *_: True)
    user.click(history.delete)
    user.wait(lambda: not history.items and not page.table.items)
    assert [run.id for run in Store().runs()] == [3, 2]


def test_a_host_that_cannot_be_reached_is_explained(user, monkeypatch, tmp_path):
    form = turn_to_compare(user).form
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("me@box", True))
    form.picker.activated.emit(form.picker.count() - 1)
    assert "needs ssh" in user.problem()
    assert (form.run.text(), user.window.settings.hosts) == ("Try again", ["me@box"])
    form.picker.activated.emit(0)
    user.wait(lambda: form.run.text() == "Run sweep" and form.run.isEnabled())


def at_half_the_limit(tok_s, **fields):
    return record((0.9 * tok_s, tok_s, 1.1 * tok_s), gb_s=10, limit_gb_s=20, **fields)


LARGE = {"model": "110M", "model_n_params": 110_000_000}
TIMED = {"kernel_us": {"norm+qkv": 800}, "kernel_stddev_us": {"norm+qkv": 8}, "stage_bytes": {"qkv": 10**7}}
GRID = [
    at_half_the_limit(100, backend="cpu-naive", **TIMED),
    at_half_the_limit(20, backend="cpu-naive", **TIMED, **LARGE),
    at_half_the_limit(400, backend="threads"),
    at_half_the_limit(700, backend="threads", n_threads=2),
    at_half_the_limit(300, backend="threads", n_depth=1024),
    record((4000, 5000, 6000), backend="threads", n_prompt=512),
    at_half_the_limit(9000, backend="cuda", tok_j=30, stddev_tok_j=1, gpu_power_w=300, gpu_info="A <GPU>"),
]
SPEEDS = [(100, 10, 200), (400, 40, 800), (700, 70, 1400), (9000, 900, 18000)]
RELATIVE = 0.1 * 2**0.5


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("size", [(100, 10, None), (20, 2, None), (400, 40, None), *SPEEDS[2:]]),
        ("threads", SPEEDS[1:3]),
        ("depth", [SPEEDS[1], (300, 30, 600)]),
        ("speed", SPEEDS),
        ("speed-up", [(1, 0.1, 2), *((times, times * RELATIVE, 2 * times) for times in (4, 7, 90))]),
        ("prompt", [(5000, 1000, None), SPEEDS[1]]),
        ("kernels", [(800, 8, 500)] * 2),
        ("energy", [(30, 1, 60)]),
    ],
)
def test_each_chart_draws_its_figures_with_spread_and_limit(qapp, monkeypatch, name, figures):
    drawn = []

    def curves(plot, some, *rest):
        drawn[:] = [point.figure for curve in some for point in curve.points]
        marks.draw_curves(plot, some, *rest)

    def bars(plot, some, *rest, **more):
        drawn[:] = [bar.figure for bar in some]
        marks.draw_bars(plot, some, *rest, **more)

    monkeypatch.setattr(results, "draw_curves", curves)
    monkeypatch.setattr(results, "draw_bars", bars)
    (kind,) = (kind for kind in gallery.CHARTS if kind.name == name)
    chart = kind(Selection().show([Result(one) for one in GRID]))
    chart.resize(500, 400)
    picture = export.for_print(chart, 1)
    assert [(one.value, one.spread, one.limit) for one in drawn] == [pytest.approx(one) for one in figures]
    words = [
        text.text for text in ElementTree.fromstring(picture.svg).iter("{http://www.w3.org/2000/svg}text")
    ]
    assert kind.heading in words and any("A processor" in text for text in words)


def test_the_baseline_can_be_chosen_and_namesakes_are_told_apart(qapp):
    imported = [
        record([speed] * 2, backend="llama-bench", settings={"poll": "50", "ngl": ngl})
        for speed, ngl in ((10, "0"), (50, "99"))
    ]
    chart = gallery.SpeedUp(Selection().show([Result(one) for one in imported]))
    assert chart.options() == ["llama-bench, ngl=0", "llama-bench, ngl=99"]
    chart.pick("llama-bench, ngl=99")
    assert b">0.200" in export.for_print(chart, 1).svg
