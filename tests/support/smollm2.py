"""The default model, as transformers runs it."""

import os
from types import SimpleNamespace

import pytest

from llamascope.core.hub.catalogue import DEFAULT_MODEL
from llamascope.core.hub.opening import open_model
from support import in_transformers as answers
from support.data import oracle


def in_transformers():
    """Its folder, and stand-ins for its network in f32 and its tokenizer, which are in another process."""
    torch = oracle("torch")
    if os.environ.get("HF_HUB_OFFLINE"):
        pytest.skip("it needs a download")
    folder = open_model(DEFAULT_MODEL).source

    class Network:
        def __call__(self, tokens, labels=None):
            logits, loss = answers.forward(folder, tokens[0].tolist())
            return SimpleNamespace(logits=torch.from_numpy(logits)[None], loss=loss)

        def generate(self, prompt, max_new_tokens, do_sample):
            return torch.tensor([answers.greedy(folder, prompt[0].tolist(), max_new_tokens)])

    class Tokenizer:
        def __call__(self, text):
            return SimpleNamespace(input_ids=answers.encode(folder, text))

        def apply_chat_template(self, messages, add_generation_prompt, tokenize):
            return answers.chat(folder, messages)[0]

    return folder, Network(), Tokenizer()
