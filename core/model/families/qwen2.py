"""Qwen2 and Qwen2.5: Llama's layers, with a bias on the queries, keys and values."""

from collections.abc import Mapping

from ..config import Config
from ..fields import Fields
from .family import Tensors, with_windows
from .hf_config import hf_llama, hf_window, layers_of_type
from .llama import Llama


class Qwen2(Llama):
    name, model_types, gguf_architectures = "Qwen2", ("qwen2",), ("qwen2",)
    gguf_half_split = True
    hf_defaults: Mapping[str, object] = {
        **Llama.hf_defaults,
        "vocab_size": 151936,
        "intermediate_size": 22016,
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        return hf_qwen(config, config.get("max_window_layers", int, 28)).with_attention(qkv_bias=True)

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        return super().from_gguf(header, vocab, tensors).with_attention(qkv_bias=True)


def hf_qwen(config: Fields, full_layers: int) -> Config:
    """Qwen's configs name a window for all but the first `full_layers`. Hardly any model turns it on."""
    model = hf_llama(config)
    if not config.get("use_sliding_window", bool, False):
        return model
    late = [number >= full_layers for number in range(len(model.layers))]
    return with_windows(model, hf_window(config), layers_of_type(config, "sliding_attention", late))
