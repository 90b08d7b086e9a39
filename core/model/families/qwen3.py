"""Dense Qwen3: Llama's layers, with an RMSNorm on each query and key head."""

from collections.abc import Mapping

from ..config import Config
from ..fields import Fields
from .family import Tensors
from .llama import Llama, with_hf_biases
from .qwen2 import Qwen2, hf_qwen


class Qwen3(Llama):
    name, model_types, gguf_architectures = "Qwen3", ("qwen3",), ("qwen3",)
    gguf_half_split = True
    hf_defaults: Mapping[str, object] = {**Qwen2.hf_defaults, "head_dim": 128}

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        model = hf_qwen(config, config.get("max_window_layers", int, 28))
        return with_hf_biases(model, config, tensors).with_attention(qk_norm=True)

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        return super().from_gguf(header, vocab, tensors).with_attention(qk_norm=True)
