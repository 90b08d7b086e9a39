"""Dense Qwen3: Llama's layers, with an RMSNorm on each query and key head."""

from collections.abc import Collection, Mapping

from ..config import Config
from ..fields import Fields
from .llama import Llama
from .qwen2 import Qwen2, hf_qwen


class Qwen3(Llama):
    name, model_type, gguf_architecture = "Qwen3", "qwen3", "qwen3"
    gguf_half_split = True
    hf_defaults: Mapping[str, object] = {**Qwen2.hf_defaults, "head_dim": 128}

    def from_hf(self, config: Fields, tensors: Collection[str]) -> Config:
        return self.with_hf_biases(hf_qwen(config), config, tensors).with_attention(qk_norm=True)

    def from_gguf(self, header: Fields, vocab: int, tensors: Collection[str]) -> Config:
        return super().from_gguf(header, vocab, tensors).with_attention(qk_norm=True)
