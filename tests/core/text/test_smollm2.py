"""The default model, downloaded as a user's would be, against transformers."""

from pathlib import Path

import pytest

from llamascope.core.hub.catalogue import DEFAULT_MODEL
from llamascope.core.hub.opening import open_model
from llamascope.core.system.errors import UserError
from llamascope.core.text.chat import Message
from llamascope.core.text.tokenizer import TextStream
from support import in_transformers
from support.backends import assert_close, reference_logits
from support.data import missing
from support.vocabularies import TEXTS


@pytest.fixture(scope="module")
def model():
    try:
        return open_model(DEFAULT_MODEL)
    except UserError as error:
        missing(str(error))


def test_ids_and_text_are_those_of_transformers(model):
    for text in [*TEXTS, "a\x04b <|im_start|>x<repo_name>", Path(__file__).read_text("utf-8")]:
        assert model.tokenizer.encode(text) == (ids := in_transformers.encode(model.source, text))
        assert "".join(TextStream(model.tokenizer).feed(ids)) == in_transformers.decode(model.source, ids)


def test_a_conversation_gives_the_prompt_and_the_logits_of_transformers(model):
    messages = [Message("user", "Hi"), Message("assistant", "Hello!"), Message("user", "Name a colour.")]
    ids = model.tokenizer.encode_chat(model.chat.render(messages))
    assert ids == in_transformers.chat(model.source, [*map(vars, messages)])[1]
    assert model.stop_tokens == {in_transformers.eos(model.source)}
    logits, _ = in_transformers.forward(model.source, ids)
    assert_close(logits, reference_logits(model.weights, ids), exact=True)
