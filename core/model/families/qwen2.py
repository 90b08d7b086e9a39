"""Qwen2 and Qwen2.5: Llama's layers, with a bias on the queries, keys and values."""

from collections.abc import Collection, Mapping

from ..config import Config
from ..fields import Fields
from .family import Unsupported
from .llama import Llama, hf_llama


class Qwen2(Llama):
    name, model_type, gguf_architecture = "Qwen2", "qwen2", "qwen2"
    gguf_half_split = True
    hf_defaults: Mapping[str, object] = {
        **Llama.hf_defaults,
        "vocab_size": 151936,
        "intermediate_size": 22016,
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
    }

    def from_hf(self, config: Fields, tensors: Collection[str]) -> Config:
        return hf_qwen(config).with_attention(qkv_bias=True)

    def from_gguf(self, header: Fields, vocab: int, tensors: Collection[str]) -> Config:
        return super().from_gguf(header, vocab, tensors).with_attention(qkv_bias=True)


def hf_qwen(config: Fields) -> Config:
    """Qwen's configs name a sliding window, which hardly any model turns on."""
    model = hf_llama(config)
    if config.get("use_sliding_window", bool, False) and "sliding_window" in config:
        late_layers = ["sliding_attention"] * (len(model.layers) > config.get("max_window_layers", int, 28))
        slides = "sliding_attention" in config.list_of("layer_types", str, late_layers)
        if slides and config.count("sliding_window") < model.context:
            raise Unsupported("uses sliding-window attention")
    return model
