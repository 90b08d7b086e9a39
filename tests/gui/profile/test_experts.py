"""A model with experts in the window: its map, its code and its size."""

import csv
import io

import pytest
from PySide6.QtCore import QPointF, Qt

from llamascope.core.engine import events
from llamascope.core.results.exports import Result
from llamascope.core.results.selection import Selection
from llamascope.core.worker import jobs
from llamascope.gui.charts import chart_data, export, gallery
from llamascope.gui.charts.depth import TimeByDepth
from support.newer_shapes import as_shape
from support.results import record


def data(chart):
    return list(csv.DictReader(io.StringIO(chart_data.csv(chart.panel()))))


def place(chart, x, y):
    return chart.plot.centralWidget.getViewBox().mapViewToScene(QPointF(x, y))


@pytest.fixture
def user(launch, monkeypatch):
    monkeypatch.setattr(jobs, "run", lambda *_, kind: (roofs for roofs in [[]]))
    user = launch()
    user.until_ended(lambda: user.window.open_model(as_shape(monkeypatch, "convolution")))
    return user


def test_the_map_shows_the_experts_that_live_used_and_only_for_such_a_model(user, stories, tmp_path):
    page = user.window.profile
    made = [token for one in user.all(events.Tokens) for token in one.chunk.experts.tolist()]

    def click(chart, x, y):
        user.wait(lambda: not any(one.stale for one in page.charts))
        user.qtbot.mouseClick(
            chart.plot.viewport(), Qt.MouseButton.LeftButton, pos=place(chart, x, y).toPoint()
        )
        user.wait(lambda: not any(one.stale for one in page.charts))

    user.window.turn_to(page)
    user.wait(page.views.isVisible)
    page.views.setCurrentIndex(1)
    assert "means nothing" in page.sentence.text() and "3 of a layer's 7" in page.routing_figures.text()
    click(page.expert_use, 2, -1)
    assert "Expert 2 of layer 2" in page.expert_use.plot.hint_at(place(page.expert_use, 2, -1))
    click(page.expert_tokens, 5, -3)
    assert page.selection.timeline.token == 5 and "token 5" in page.expert_use.legend.keys[-1].text
    drawn = [[int(row[f"choice {rank}"]) for rank in (1, 2, 3)] for row in data(page.expert_tokens)]
    assert drawn == [token[1] for token in made]
    rows = {row["metric"]: row["value"] for row in user.exported_rows(tmp_path / "map.csv")}
    assert float(rows["expert_use:1:4"]) == pytest.approx(sum(4 in token[0] for token in made) / len(made))
    assert b"<image" in export.render([page.expert_use.panel()], "svg")["svg"]

    user.window.turn_to(user.live)
    user.open(stories)
    user.window.turn_to(page)
    user.wait(lambda: page.timeline.isVisible() and not page.views.isVisible())


def test_code_and_size_follow_the_open_model(user, stories):
    view, sizes = user.live.code_view, user.live.size_chart

    def titles():
        return {view.parts.itemText(index) for index in range(view.parts.count())}

    user.live.show_code("router")
    user.wait(lambda: view.part and view.part.title == "The router" and sizes.active.isVisible())
    assert "The short convolution" in titles() and "The delta net" not in titles()
    user.click(sizes.active)
    (point,) = data(sizes)
    assert int(point["active parameters"]) == user.live.history.run.record.model_n_active_params
    user.open(stories)
    user.wait(lambda: "The MLP" in titles() and "The router" not in titles())
    user.live.history.clear()
    user.wait(lambda: not sizes.active.isVisible())


def test_a_report_has_speed_against_both_sizes(qapp, qtbot):
    sparse = {"model": "moe", "model_filename": "moe", "model_n_params": 9 * 10**8}
    records = record(), record(**sparse, model_n_active_params=10**8), record(**sparse, backend="llama-bench")
    total, active = charts = gallery.speed_charts([*map(Result, records)])
    for chart in charts:
        qtbot.addWidget(chart)
    assert [int(row["total parameters"]) for row in data(total)] == [15 * 10**6, 9 * 10**8, 9 * 10**8]
    assert [int(row["active parameters"]) for row in data(active)] == [15 * 10**6, 10**8, 10**8]


def test_time_against_depth_keeps_windows_apart_from_full_attention(qapp, qtbot):
    def at(depth, attention_us):
        spent = {"rope+attention": attention_us, "delta_net": 30, "down": 50, "logits": 20}
        return Result(record(n_depth=depth, kernel_us=spent, window_us=10))

    qtbot.addWidget(chart := TimeByDepth(Selection().show([at(512, 25), at(4096, 130)])))
    curves = {}
    for row in data(chart):
        curves.setdefault(row["series"], []).append(float(row["µs a token"]))
    assert curves == {
        "full attention": [15, 120],
        "sliding windows": [10, 10],
        "delta_net": [30, 30],
    }
    assert "70% of a token" in chart.panel().remarks  # 160 of 230 µs
