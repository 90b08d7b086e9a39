import json
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from llamascope.core.bench import jobs
from llamascope.core.engine import commands, events
from llamascope.core.system import figures
from llamascope.gui.bridge import Measuring
from llamascope.kernels.registry import REGISTRY
from support.checkpoints import write_folder
from support.data import data_file


def made(user):
    return sum(len(one.texts) for one in user.all(events.Tokens))


def test_a_number_key_switches_in_mid_story_and_changes_no_word(user, stories):
    user.composer.length.setValue(60)
    user.open(stories)
    whole = user.live.text_view.toPlainText()
    assert user.live.hint.isVisible() == (user.live.history.run.tally.elapsed_ns < 1e9)
    user.use("cpu")
    user.use("numpy")
    user.click(user.composer.reading)
    user.click(user.composer.run)
    user.wait(lambda: made(user) > 60)
    user.qtbot.keyClick(user.live.text_view, Qt.Key.Key_4)
    user.wait(lambda: user.live.transcript.passages[-1].look == ("cpu", False))
    user.wait(lambda: "waits left out" in user.live.tiles.captions[0].text())
    user.until_ended(lambda: user.click(user.composer.reading))
    assert user.live.text_view.toPlainText() == whole
    tints = {
        part.format.background().color().name()
        for part in user.live.text_view.document().begin().textFormats()
    }
    assert len(tints) == 3  # the prompt's, and two backends'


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


def test_the_tour_fills_all_four_charts(user, stories, monkeypatch):
    monkeypatch.setattr(commands.Tour.__init__, "__defaults__", (0.25,))
    user.open(stories)
    user.until_ended(lambda: user.click(user.composer.tour))
    usable = {name for name, button in user.window.controls.buttons.items() if not button.unavailable_reason}
    speed, utilisation, kernels, sizes = user.live.charts
    for view in range(2):
        kernels.view.setCurrentIndex(view)
        sizes.shown.setCurrentIndex(view)
        user.wait(lambda: not any(chart.stale for chart in user.live.charts))
        assert all(chart.plot.isVisible() and chart.legend.keys for chart in user.live.charts)
        assert "of all" in "".join(kernels.plot.hint_at(at) for at in user.points_over(kernels.plot))
    for chart in (speed, kernels, sizes):
        assert {row.backend for row in chart.rows()} == usable >= {"numpy", "threads"}
    assert "tok/s" in "".join(speed.plot.hint_at(at) for at in user.points_over(speed.plot))
    assert utilisation.note.isVisible() or REGISTRY.gpu(0)
    assert figures.DASH not in (user.live.tiles.speed.text(), user.live.tiles.share.text())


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


def test_a_model_with_a_template_chats_in_turns(user, tmp_path):
    folder, composer = tmp_path / "chatty", user.composer
    write_folder(folder)
    template = "{% for turn in messages %}{{ turn.content }}.{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    composer.length.setValue(2)
    composer.prompt.setPlainText("one")
    user.open(folder / "config.json")
    assert composer.mode.currentText() == "Chat" and composer.prompt.toPlainText() == ""

    def say(words):
        user.qtbot.keyClicks(composer.prompt, words)
        user.until_ended(lambda: user.qtbot.keyClick(composer.prompt, Qt.Key.Key_Return))
        return user.all(events.GenerationBegan)[-1]

    first, second = user.all(events.GenerationBegan)[0], say("one 4")
    assert second.start.follow_up and second.prompt_tokens > 2 * first.prompt_tokens
    assert user.window.controls.setup.backend == "numpy"  # the digit was typed, not obeyed
    assert (
        user.live.text_view.toPlainText().startswith("one\n\n")
        and "\n\none 4\n\n" in user.live.text_view.toPlainText()
    )
    user.click(composer.restart)
    assert say("one").prompt_tokens == first.prompt_tokens
    assert "one 4" not in user.live.text_view.toPlainText()
    composer.mode.setCurrentText("Story")
    assert not say("").start.chat

    user.open(data_file("stories260K.bin"))
    assert composer.mode.currentText() == "Story" and not composer.mode.isEnabled()
