"""Mistral, Mistral Small and the first Ministral: Llama's layers, often with a sliding window."""

from collections.abc import Mapping

from ..config import Config
from ..fields import Fields
from .family import Tensors, with_windows
from .hf_config import hf_llama, hf_window, layers_of_type
from .llama import Llama


class Mistral(Llama):
    name, model_types, hf_wrappers = "Mistral", ("mistral", "ministral"), ("mistral3",)
    gguf_architectures = ()  # llama.cpp's converter writes it as Llama or as Ministral 3.
    hf_defaults: Mapping[str, object] = {
        **Llama.hf_defaults,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        model = hf_llama(config)
        slides = layers_of_type(config, "sliding_attention", [True] * len(model.layers))
        return with_windows(model, hf_window(config), slides)
