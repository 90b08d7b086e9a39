from dataclasses import replace

import pytest

from llamascope.core.engine.conversation import Conversation
from llamascope.core.hub.opening import open_model
from llamascope.core.text.chat import ChatTemplate, Message
from llamascope.core.text.thinking import left_open, split_reply
from support.checkpoints import gguf_tokenizer, write_gguf

HARMONY = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes."


def parts(text, prompt=""):
    found = split_reply(text, left_open(prompt))
    return text[found.thought].strip(), text[found.answer_start :].strip()


@pytest.mark.parametrize(
    ("text", "prompt", "expected"),
    [
        ("\n<think>\nHm.\n</think>\n\nYes.", "", ("Hm.", "Yes.")),
        ("Hm.</think>Yes.", "assistant\n<think>\n", ("Hm.", "Yes.")),
        ("Yes.", "assistant\n<think>\n\n</think>\n\n", ("", "Yes.")),
        (HARMONY, "", ("Hm.", "Yes.")),
        ("<|channel|>final<|message|>Yes.", "", ("", "Yes.")),
        ("<|channel>thought\nHm.<channel|>Yes.", "", ("Hm.", "Yes.")),
        ("<think>Hm.", "", ("Hm.", "")),
        ("It writes <think>so</think>.", "", ("", "It writes <think>so</think>.")),
        ("<b>Yes.</b>", "", ("", "<b>Yes.</b>")),
    ],
)
def test_thinking_is_told_from_the_answer(text, prompt, expected):
    assert parts(text, prompt) == expected


def test_no_marker_shows_in_the_answer_while_it_arrives():
    answers = {parts(HARMONY[:length])[1] for length in range(len(HARMONY) + 1)}
    assert answers - {"<"} == {"", "Y", "Ye", "Yes", "Yes."}


def test_special_markers_are_spelt_and_the_next_turn_sees_only_the_answer(tmp_path):
    keys, control = gguf_tokenizer("qwen2"), 3
    keys["tokens"] = [*keys["tokens"][:-2], "<|channel>", "<channel|>"]
    keys["token_type"] = [*keys["token_type"][:-2], control, control]
    model = open_model(str(write_gguf(tmp_path / "m.gguf", tokenizer=keys)))
    model = replace(model, chat=ChatTemplate("{{ messages[0].content }}"))
    reply = model.tokenizer.encode_chat(written := "<|channel>thought\nHm.<channel|>Yes.")
    assert "".join(Conversation(model, "a", chat=True).add(reply)) == "thought\nHm.Yes."
    conversation = Conversation(model, "a", chat=True, spell_markers=True)
    assert "".join(conversation.add(reply)) == written
    assert conversation.messages()[-1] == Message("assistant", "Yes.")
    assert Conversation(model, "<|channel>thought\n", chat=True, spell_markers=True).thinking_opened
