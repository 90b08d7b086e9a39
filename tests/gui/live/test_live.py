from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from llamascope.core.bench import jobs
from llamascope.core.engine import events
from llamascope.gui.bridge import Measuring


def made(user):
    return sum(len(one.texts) for one in user.all(events.Tokens))


def test_a_number_key_switches_in_mid_story_and_changes_no_word(user, stories):
    user.composer.length.setValue(60)
    user.open(stories)
    whole = user.live.text_view.toPlainText()
    user.wait(lambda: user.live.text_pane.hint.isVisible() == (user.live.history.run.tally.elapsed_ns < 1e9))
    user.use("cpu")
    user.use("numpy")
    user.click(user.composer.reading)
    user.click(user.composer.run)
    user.wait(lambda: made(user) > 60)
    user.qtbot.keyClick(user.live.text_view, Qt.Key.Key_4)
    user.wait(lambda: user.live.transcript.maker == ("cpu", False))
    user.wait(lambda: "waits left out" in user.live.tiles.captions[0].text())
    user.until_ended(lambda: user.click(user.composer.reading))
    assert user.live.text_view.toPlainText() == whole
    user.wait(lambda: [key.text for key in user.live.text_pane.makers.keys][:2] == ["numpy", "cpu"])


def test_pause_holds_the_story_and_stop_ends_it(user, stories):
    user.open(stories)
    user.click(user.composer.keep_going)
    user.click(user.composer.run)
    user.wait(lambda: len(user.all(events.GenerationBegan)) > 3)
    user.click(user.composer.pause)
    user.wait(lambda: user.composer.pause.text() == "Continue")
    held = made(user)
    user.qtbot.wait(200)
    assert made(user) == held
    user.click(user.composer.pause)
    user.wait(lambda: made(user) > held)
    user.until_ended(lambda: user.click(user.composer.stop))
    user.click(user.live.copy)
    assert QApplication.clipboard().text().count("Once upon a time") == 1
    assert user.live.text_view.toPlainText().count("Once upon a time") > 2


def test_precision_and_threads_switch_and_each_setup_gets_its_own_bar(user, stories):
    controls = user.window.controls
    user.open(stories)
    controls.precision.setFocus()
    user.qtbot.keyClicks(controls.precision, "q4")  # 4 is also the key of `cpu`
    user.wait(lambda: user.window.activity.message.text().startswith("Expands q4_0 to f32."))
    assert controls.setup.backend == "numpy"
    user.use("threads")
    controls.threads.setValue(3 if controls.threads.value() == 2 else 2)
    user.wait(lambda: user.live.history.run.record.n_threads == controls.threads.value())
    user.until_ended(lambda: user.click(user.composer.run))
    bars = {(row.backend, row.precision, row.n_threads) for row in user.live.charts[2].rows()}
    assert bars == {("numpy", "f32", 1), ("threads", "q4_0", controls.threads.value())}


def test_the_sweep_pauses_the_story_adds_points_and_can_be_cancelled(user, stories, monkeypatch):
    user.open(stories)
    sweep, real = user.live.size_chart.sweep, jobs.sweep_sizes
    user.click(user.composer.keep_going)
    user.click(user.composer.run)
    user.wait(lambda: user.window.bridge.state == "running")
    user.click(sweep)
    user.wait(lambda: user.window.bridge.state == "paused" and user.window.activity.bar.isVisible())
    assert not user.composer.isEnabled()
    user.click(user.window.activity.cancel)
    user.wait(lambda: user.window.bridge.state == "running" and sweep.isEnabled())
    assert len(user.live.history.results()) == 1

    monkeypatch.setattr(
        jobs, "sweep_sizes", lambda setups, progress: real(setups[:1], progress, ["shape:15M"])
    )
    user.click(sweep)
    user.wait(lambda: user.all(Measuring).count(Measuring(None)) == 2)
    user.wait(lambda: "random weights" in [key.text for key in user.live.size_chart.legend.keys])
    [swept] = [row for row in user.live.size_chart.rows() if row.random_weights and row.metric == "speed"]
    assert (swept.backend, round(swept.model_n_params / 1e6)) == ("numpy", 15)
    assert not user.all(events.Problem)


def test_a_shape_runs_from_the_first_screen_and_is_called_random(user):
    user.composer.length.setValue(2)
    user.until_ended(partial(user.click, user.window.welcome.offers["shape:15M"]))
    user.wait(lambda: not any(chart.stale for chart in user.live.charts))
    speed, _, kernels, _ = user.live.charts
    assert all(
        "random" in words.text() for words in (user.window.model_button, speed.subject, kernels.subject)
    )
    assert user.live.text_view.toPlainText().startswith("These weights are random")
    assert "#" in user.live.transcript.text() and "#" not in user.live.text_view.toPlainText()
