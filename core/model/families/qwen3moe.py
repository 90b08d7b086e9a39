"""Qwen3 MoE, such as 30B-A3B: Qwen3's attention, and routed experts in place of the MLP."""

from collections.abc import Mapping, Sequence

from ..config import Config, Experts
from ..fields import Fields
from .family import Tensors, with_all, with_each
from .gguf_keys import gguf_experts, gguf_llama
from .llama import HF_TENSORS, LAYER, MLP, with_hf_biases
from .qwen2 import Qwen2, hf_qwen
from .qwen3 import Qwen3
from .sources import EachExpert, Source, either, fused


def stacked_experts(module: str) -> dict[str, Source]:
    """As transformers 5 holds them: two tensors for all of a layer's experts."""
    return fused(module + "gate_up_proj", "experts_gate", "experts_up") | {
        "experts_down": module + "down_proj"
    }


def hf_experts(
    module: str, names: Sequence[str] = ("gate_proj", "up_proj", "down_proj")
) -> dict[str, Source]:
    """Three tensors for each expert, as most checkpoints have them, or else stacked."""
    pairs = zip(MLP, names, strict=True)
    apart = {f"experts_{part}": EachExpert(module + "{}." + name + ".weight") for part, name in pairs}
    return either(apart, stacked_experts(module))


HF_EXPERTS = hf_experts(LAYER + "mlp.experts.") | {"router": LAYER + "mlp.gate.weight"}


class Qwen3Moe(Qwen3):
    model_types, gguf_architectures = ("qwen3_moe",), ("qwen3moe",)
    hf_tensors = HF_TENSORS | HF_EXPERTS
    hf_defaults: Mapping[str, object] = {
        **Qwen2.hf_defaults,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        model = with_hf_biases(hf_qwen(config, 0), config, tensors).with_attention(qk_norm=True)
        experts = Experts(
            config.count(config.first("num_local_experts", "num_experts")),
            config.count("num_experts_per_tok"),
            config.count("moe_intermediate_size"),
            renormalise=config.get("norm_topk_prob", bool, False),
        )
        dense, step = config.list_of("mlp_only_layers", int, []), config.count("decoder_sparse_step", 1)
        ffns = (one.ffn if n in dense or (n + 1) % step else experts for n, one in enumerate(model.layers))
        return with_each(model, ffn=ffns)

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        model = gguf_llama(header, vocab, tensors).with_attention(qk_norm=True)
        return with_all(model, ffn=gguf_experts(header, tensors))
