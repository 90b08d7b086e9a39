"""Qwen3.5 MoE, such as 35B-A3B: Qwen3.5's mixers, routed experts, and a shared expert behind a gate."""

from collections.abc import Mapping
from dataclasses import replace

from ..config import Config, Experts, Mlp
from ..fields import Fields
from .family import Tensors, with_all
from .gguf_keys import gguf_experts
from .llama import BLOCK, LAYER, MLP
from .qwen3moe import HF_EXPERTS
from .qwen35 import GGUF_HYBRID, HF_HYBRID, Qwen35
from .sources import Naming

_HF: Naming = {
    **HF_HYBRID,
    **HF_EXPERTS,
    **{part: LAYER + f"mlp.shared_expert.{part}_proj.weight" for part in MLP},
    "shared_gate": LAYER + "mlp.shared_expert_gate.weight",
}
_GGUF: Naming = {
    **GGUF_HYBRID,
    **{part: BLOCK + f"ffn_{part}_shexp.weight" for part in MLP},
    "shared_gate": BLOCK + "ffn_gate_inp_shexp.weight",
}


class Qwen35Moe(Qwen35):
    model_types, hf_wrappers, gguf_architectures = ("qwen3_5_moe_text",), ("qwen3_5_moe",), ("qwen35moe",)
    hf_tensors, gguf_tensors = _HF, _GGUF
    hf_defaults: Mapping[str, object] = {
        **Qwen35.hf_defaults,
        "hidden_size": 2048,
        "num_hidden_layers": 40,
        "num_key_value_heads": 2,
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        experts = Experts(
            config.count("num_experts", 256),
            config.count("num_experts_per_tok", 8),
            config.count("moe_intermediate_size", 512),
            shared=Mlp(config.count("shared_expert_intermediate_size", 512)),
        )
        return with_all(super().from_hf(config, tensors), ffn=experts)

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        shared = Mlp(header.count(header.first("expert_shared_feed_forward_length", "feed_forward_length")))
        experts = replace(gguf_experts(header, tensors), shared=shared)
        return with_all(super().from_gguf(header, vocab, tensors), ffn=experts)
