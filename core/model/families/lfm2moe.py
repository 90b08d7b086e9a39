"""LFM2 MoE: LFM2's mixers, and after the first layers, experts that are routed by sigmoids."""

from collections.abc import Mapping
from dataclasses import replace

from ..config import Config, Experts
from ..fields import Fields
from .family import Tensors, with_each
from .gguf_keys import gguf_experts
from .lfm2 import MLP_NAMES, Lfm2, hf_lfm2
from .llama import BLOCK, LAYER
from .qwen3moe import hf_experts
from .sources import Naming

_HF: Naming = {
    **Lfm2.hf_tensors,
    **hf_experts(LAYER + "feed_forward.experts.", MLP_NAMES),
    "router": LAYER + "feed_forward.gate.weight",
    "choice_bias": LAYER + "feed_forward.expert_bias",
}
_GGUF: Naming = {**Lfm2.gguf_tensors, "choice_bias": BLOCK + "exp_probs_b.bias"}


class Lfm2Moe(Lfm2):
    model_types, gguf_architectures = ("lfm2_moe",), ("lfm2moe",)
    hf_tensors, gguf_tensors = _HF, _GGUF
    hf_defaults: Mapping[str, object] = {**Lfm2.hf_defaults, "hidden_size": 2048, "intermediate_size": 7168}

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        experts = Experts(
            config.count("num_experts", 32),
            config.count("num_experts_per_tok", 4),
            config.count("moe_intermediate_size", 1792),
            sigmoid=True,
            renormalise=config.get("norm_topk_prob", bool, True),
            scale=config.positive("routed_scaling_factor", 1.0),
            choice_bias=config.get("use_expert_bias", bool, True),
        )
        return _with_experts(hf_lfm2(config), experts, config.whole("num_dense_layers", 2))

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        biased = any(name.endswith(".exp_probs_b.bias") for name in tensors)
        experts = gguf_experts(header.with_defaults({"expert_gating_func": 2}), tensors)
        model, dense = super().from_gguf(header, vocab, tensors), header.whole("leading_dense_block_count", 0)
        return _with_experts(model, replace(experts, choice_bias=biased), dense)


def _with_experts(model: Config, experts: Experts, dense_layers: int) -> Config:
    ffns = (layer.ffn if number < dense_layers else experts for number, layer in enumerate(model.layers))
    return with_each(model, ffn=ffns)
