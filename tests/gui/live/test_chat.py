import json

import pytest
from PySide6.QtCore import Qt

from llamascope.core.engine import commands, events
from support.checkpoints import write_folder
from support.data import data_file


@pytest.fixture
def chatter(user, tmp_path):
    """A user who has sent one turn."""
    folder = write_folder(tmp_path / "chatty")
    template = "{% for turn in messages %}{{ turn.content }}.{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    user.composer.length.setValue(2)
    user.composer.prompt.setPlainText("one")
    user.open(folder / "config.json")
    return user


def say(user, words):
    user.qtbot.keyClicks(user.composer.prompt, words)
    user.until_ended(lambda: user.qtbot.keyClick(user.composer.prompt, Qt.Key.Key_Return))
    return user.all(events.GenerationBegan)[-1]


def turns(user):
    return [section.text for section in user.live.transcript.sections if section.role == "user"]


def test_a_model_with_a_template_chats_in_turns(chatter):
    user, composer = chatter, chatter.composer
    assert composer.mode.currentText() == "Chat" and composer.prompt.toPlainText() == ""
    first, second = user.all(events.GenerationBegan)[0], say(user, "one 4")
    assert second.start.follow_up and second.prompt_tokens > 2 * first.prompt_tokens
    assert user.window.controls.setup.backend == "numpy"  # the digit was typed, not obeyed
    user.wait(lambda: "\none 4" in user.live.text_view.toPlainText())
    user.wait(lambda: user.live.text_pane.meter.bar.value() == second.prompt_tokens + 2)
    user.click(composer.restart)
    assert say(user, "one").prompt_tokens == first.prompt_tokens
    user.wait(lambda: "one 4" not in user.live.text_view.toPlainText())
    composer.mode.setCurrentText("Story")
    assert not say(user, "").start.chat

    user.open(data_file("stories260K.bin"))
    assert composer.mode.currentText() == "Story" and not composer.mode.isEnabled()


def test_regenerate_replaces_the_last_reply_and_a_system_prompt_opens_the_chat(chatter):
    user, composer = chatter, chatter.composer
    assert not composer.options.isVisible()
    user.click(composer.unfold)
    composer.seed.setValue(5)
    second = say(user, "two")
    composer.prompt.setPlainText("two")
    user.until_ended(lambda: user.click(composer.regenerate))
    again = user.all(events.GenerationBegan)[-1]
    assert (again.prompt_tokens, again.seed) == (second.prompt_tokens, 6)
    assert turns(user) == ["one", "two"] and composer.prompt.toPlainText() == "two"

    user.qtbot.keyClicks(composer.options.system, "be brief")
    user.until_ended(lambda: user.click(composer.regenerate))
    added = len(user.window.model.tokenizer.encode_chat("be brief."))
    assert user.all(events.GenerationBegan)[-1].prompt_tokens == second.prompt_tokens + added
    user.wait(lambda: "System prompt: be brief" in user.live.text_view.toPlainText())
    assert user.window.settings.system_prompt == "be brief"


def test_a_tour_leaves_the_chat_the_draft_and_the_backend_as_they_were(chatter, monkeypatch):
    monkeypatch.setattr(commands.Tour.__init__, "__defaults__", (0.01,))
    user, composer, live = chatter, chatter.composer, chatter.live
    expected = say(user, "two").prompt_tokens
    text = live.transcript.text()
    composer.prompt.setPlainText("draft")
    user.until_ended(lambda: user.click(composer.tour))
    assert live.tour_chart.isVisible() and live.transcript.text() == text
    assert (composer.prompt.toPlainText(), user.window.controls.setup.backend) == ("draft", "numpy")
    user.until_ended(composer.regenerate.click)
    assert user.all(events.GenerationBegan)[-1].prompt_tokens == expected
    assert live.text_view.isVisible() and live.transcript.text() == text
