"""Phi-3, Phi-3.5 and Phi-4: Llama's layers in fused tensors, with a window, LongRoPE or partial RoPE."""

from collections.abc import Mapping

from ..config import Config
from ..fields import Fields
from .family import Tensors, with_windows
from .gguf_keys import gguf_llama, gguf_window
from .hf_config import hf_llama, hf_window
from .llama import BLOCK, GGUF_TENSORS, HF_TENSORS, LAYER, Llama
from .sources import fused


class Phi3(Llama):
    name, model_types, gguf_architectures = "Phi", ("phi3",), ("phi3",)
    hf_tensors = (
        HF_TENSORS
        | fused(LAYER + "self_attn.qkv_proj.weight", "wq", "wk", "wv")
        | fused(LAYER + "mlp.gate_up_proj.weight", "gate", "up")
    )
    gguf_tensors = GGUF_TENSORS | fused(BLOCK + "ffn_up.weight", "gate", "up")
    gguf_half_split = True
    hf_defaults: Mapping[str, object] = {
        **Llama.hf_defaults,
        "vocab_size": 32064,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        return with_windows(hf_llama(config, partial_rope=True), hf_window(config))

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        return with_windows(gguf_llama(header, vocab, tensors, partial_rope=True), gguf_window(header))
