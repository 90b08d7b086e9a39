"""The default model, as transformers runs it."""

import os

import pytest

from llamascope.core.hub.catalogue import DEFAULT_MODEL
from llamascope.core.hub.opening import open_model
from support.data import oracle


def in_transformers():
    """Its folder, its network in f32, and its tokenizer."""
    torch, transformers = oracle("torch"), oracle("transformers")
    if os.environ.get("HF_HUB_OFFLINE"):
        pytest.skip("it needs a download")
    folder = open_model(DEFAULT_MODEL).source
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return folder, network, transformers.PreTrainedTokenizerFast.from_pretrained(folder)
