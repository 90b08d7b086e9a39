"""The button that tries the diagnosis's advice."""

from dataclasses import replace

import pytest

from llamascope.core.bench import trial
from llamascope.core.engine import events
from llamascope.core.profile.diagnosis import Change, Diagnosis
from llamascope.core.results.records import Record
from llamascope.core.system import figures
from llamascope.gui.live import tiles


@pytest.fixture
def advised(user, stories, monkeypatch):
    """Makes the diagnosis advise a change, whatever this machine is doing."""

    def advised(change, cost=None):
        monkeypatch.setattr(tiles, "_explain", lambda *_: Diagnosis("memory", "Slow", "try", 9, change, cost))
        user.open(stories)
        user.wait(lambda: user.live.tiles.sentence.text().startswith("Slow"))
        return user.window.advice

    return advised


def measuring(monkeypatch, *results):
    blank = Record("m", "/m", "cpu", "f32", 1, stddev_ts=2)
    monkeypatch.setattr(trial, "measure", lambda *_: (replace(blank, **result) for result in results))


def outcome(user):
    user.click(user.window.advice.attempt)
    user.wait(lambda: user.window.advice.dismiss.isVisible() and user.window.advice.isEnabled())
    user.wait(lambda: user.live.tiles.sentence.text() == user.window.advice.words)
    return user.live.tiles.sentence.text()


def test_both_setups_are_really_measured_and_stored_and_the_text_is_left_alone(user, advised):
    advice = advised(Change("cpu"))
    text = user.live.text_view.toPlainText()
    assert advice.attempt.text() == "Try the cpu backend"
    words, store = outcome(user), user.window.bridge.store
    [run] = [run for run in store.runs() if run.name == "Advice: the cpu backend"]
    before, after = store.records(run.id)
    assert (before.backend, after.backend, len(after.samples_ts)) == ("numpy", "cpu", 5)
    assert figures.number(before.avg_ts) in words and figures.number(after.avg_ts) in words
    assert user.window.controls.setup.backend == ("cpu" if words.startswith("Switched") else "numpy")
    assert user.live.text_view.toPlainText() == text


def test_a_gain_is_adopted_with_its_cost_and_there_is_a_way_back(user, advised, monkeypatch):
    advice, window = advised(Change("cpu", "q4_0"), "It costs"), user.window
    before = window.controls.setup
    measuring(monkeypatch, {"avg_ts": 100}, {"avg_ts": 250})
    words = outcome(user)
    assert "q4_0 on cpu: 2.5× the speed, from 100 to 250 tok/s" in words and "quality" in words
    user.wait(lambda: user.live.history.run.record.precision == "q4_0")
    assert (window.settings.backend, window.settings.precision) == ("cpu", "q4_0")
    user.click(advice.back)
    user.wait(lambda: user.live.history.run.record.backend == "numpy" and advice.attempt.isVisible())
    assert window.controls.setup == before and window.settings.precision == "file"


def test_no_gain_is_called_that_and_changes_nothing(user, advised, monkeypatch):
    advice = advised(Change("threads", threads=2))
    before = user.window.controls.setup
    for after, words in (
        ({"avg_ts": 103}, "No clear gain from 2 threads: 103 tok/s against 100 is within noise."),
        ({"avg_ts": 60}, "it was slower: 60.0 tok/s against 100. Your setup is unchanged."),
        ({"avg_ts": 99, "busy": True}, "Other programs disturbed the measurement."),
    ):
        measuring(monkeypatch, {"avg_ts": 100}, after)
        assert words in outcome(user)
        assert user.window.controls.setup == before and not advice.back.isVisible()
        user.click(advice.dismiss)
        user.wait(advice.attempt.isVisible)


def test_a_failed_trial_says_why_and_can_be_tried_again(user, advised, monkeypatch):
    advice = advised(Change("cpu"))
    measuring(monkeypatch, {"avg_ts": 100}, {"error": "There is no room."})
    user.click(advice.attempt)
    assert "cpu failed. There is no room." in user.problem()
    user.wait(advice.attempt.isVisible)
    assert user.window.controls.setup.backend == "numpy" and len(user.all(events.Problem)) == 1


def test_advice_that_cannot_be_followed_has_no_button(user, advised):
    advice = advised(Change("cpu"))
    user.window.controls.buttons["cpu"].set_unavailable_reason("It is broken.")
    for change in (None, Change("cpu"), Change("numpy"), Change(threads=2)):
        advice.offer(Diagnosis("memory", "Slow", "try", None, change))
        assert not advice.attempt.isVisible()
