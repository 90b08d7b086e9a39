"""Granite 3 MoE: Granite's layers, with routed experts in place of the MLP."""

from ..config import Config, Experts
from ..fields import Fields
from .family import Tensors, with_all
from .gguf_keys import gguf_experts
from .granite import Granite
from .llama import HF_TENSORS, LAYER
from .qwen3moe import stacked_experts
from .sources import either, fused

_MOE = LAYER + "block_sparse_moe."
_AS_RELEASED = fused(_MOE + "input_linear.weight", "experts_gate", "experts_up") | {
    "experts_down": _MOE + "output_linear.weight",
    "router": _MOE + "router.layer.weight",
}
_IN_TRANSFORMERS_5 = stacked_experts(_MOE + "experts.") | {"router": _MOE + "router.weight"}


class GraniteMoe(Granite):
    model_types, gguf_architectures = ("granitemoe",), ("granitemoe",)
    hf_tensors = HF_TENSORS | either(_AS_RELEASED, _IN_TRANSFORMERS_5)

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        count, used = config.count("num_local_experts", 8), config.count("num_experts_per_tok", 2)
        experts = Experts(count, used, config.count("intermediate_size"))
        return with_all(super().from_hf(config, tensors), ffn=experts)

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        return with_all(super().from_gguf(header, vocab, tensors), ffn=gguf_experts(header, tensors))
