"""Mistral with no sliding window: Llama's layers, with no biases."""

from collections.abc import Collection, Mapping

from ..config import Config
from ..fields import Fields
from .family import Unsupported
from .llama import Llama, hf_llama


class Mistral(Llama):
    name, model_type = "Mistral", "mistral"
    gguf_architecture = None  # llama.cpp's converter writes it as Llama.
    hf_defaults: Mapping[str, object] = {
        **Llama.hf_defaults,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    }

    def from_hf(self, config: Fields, tensors: Collection[str]) -> Config:
        model = hf_llama(config)
        if config.count("sliding_window", model.context) < model.context:
            raise Unsupported("uses sliding-window attention")
        return model
