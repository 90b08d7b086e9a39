"""Ministral 3 and Devstral 2: Mistral's layers with YaRN, and attention that sharpens in a long context."""

from collections.abc import Mapping

from ..config import Config
from ..fields import Fields
from .family import Tensors
from .gguf_keys import original_context
from .hf_config import rope_section
from .mistral import Mistral


class Ministral3(Mistral):
    name, model_types, gguf_architectures = "Ministral 3", ("ministral3",), ("mistral3",)
    hf_defaults: Mapping[str, object] = {
        **Mistral.hf_defaults,
        "vocab_size": 131072,
        "num_hidden_layers": 34,
        "head_dim": 128,
        "max_position_embeddings": 262144,
        "rms_norm_eps": 1e-5,
        "sliding_window": None,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e6,
            "factor": 16,
            "original_max_position_embeddings": 16384,
            "mscale": 1,
            "mscale_all_dim": 1,
            "llama_4_scaling_beta": 0.1,
        },
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        model, rope = super().from_hf(config, tensors), rope_section(config)
        if beta := rope.optional("llama_4_scaling_beta"):
            return model.with_attention(sharpening=(beta, rope.count("original_max_position_embeddings")))
        return model

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        model = super().from_gguf(header, vocab, tensors)
        if beta := header.optional(header.first("attention.temperature_scale", "rope.scaling_beta")):
            return model.with_attention(sharpening=(beta, original_context(header)))
        return model
