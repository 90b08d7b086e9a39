"""A trained mixture of experts, downloaded as a user's would be, against transformers."""

import numpy as np
import pytest

from llamascope.core.backend.protocols import Request
from llamascope.core.hub.opening import open_model
from llamascope.core.system.errors import UserError
from llamascope.core.text.chat import Message
from support import in_transformers
from support.backends import EVERY_BACKEND, loaded, reference_logits
from support.data import missing
from support.vocabularies import TEXTS

pytestmark = pytest.mark.timeout(900)  # The first test waits for a download of 2.7 GB.

COUNT = 16


@pytest.fixture(scope="module")
def model():
    try:
        return open_model("granite-3.1-1b-a400m-instruct")
    except UserError as error:
        missing(str(error))


@pytest.fixture(scope="module")
def story(model):
    """A prompt, and the tokens with which transformers goes on from it."""
    messages = [Message("system", "Be clear."), Message("user", "Why is the sky blue?")]
    prompt = model.tokenizer.encode_chat(model.chat.render(messages))
    reply = in_transformers.greedy(model.source, prompt, COUNT)[len(prompt) :]
    in_transformers.stop()  # which frees its 5 GB
    assert len(reply) == COUNT
    return prompt, reply


def test_its_text_is_read_as_in_transformers(model):
    for text in [*TEXTS, "a  1<|tool_call|>"]:
        assert model.tokenizer.encode(text) == in_transformers.encode(model.source, text)
    messages = [Message("user", "Hi"), Message("assistant", "Hello!"), Message("user", "Name a colour.")]
    ids = model.tokenizer.encode_chat(model.chat.render(messages))
    assert ids == in_transformers.chat(model.source, [*map(vars, messages)])[1]
    assert model.stop_tokens == {in_transformers.eos(model.source)}


def test_its_shape_has_its_layers(model):
    assert open_model("shape:1B-A400M").config == model.config


def test_the_reference_pass_gives_transformers_greedy_tokens(model, story):
    prompt, reply = story
    logits = reference_logits(model.weights, prompt + reply[:-1])
    assert logits[-COUNT:].argmax(axis=1).tolist() == reply


@pytest.mark.parametrize("spec", [one for one in EVERY_BACKEND if one.id in ("threads", "cuda")])
def test_a_fused_backend_gives_transformers_greedy_tokens(model, story, spec):
    prompt, reply = story
    with loaded(spec, model.weights, 64, threads=2 if spec.threaded else 1) as backend:
        backend.prefill(prompt[:-1])
        chunks = list(backend.generate(Request(prompt[-1], np.zeros(COUNT, np.float32))))
    assert np.concatenate([chunk.tokens for chunk in chunks]).tolist() == reply
