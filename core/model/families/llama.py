"""Llama 1 to 3, and all that share their layers, such as SmolLM2 and TinyLlama."""

from collections.abc import Mapping

from ..config import Config
from ..fields import Fields
from .family import Family, Tensors, Unsupported
from .gguf_keys import gguf_llama
from .hf_config import hf_llama
from .sources import Naming, either, fused

LAYER, BLOCK = "model.layers.{}.", "blk.{}."
MLP = "gate", "up", "down"

HF_TENSORS = {
    "embedding": "model.embed_tokens.weight",
    "final_norm": "model.norm.weight",
    "lm_head": "lm_head.weight",
    "attention_norm": LAYER + "input_layernorm.weight",
    "ffn_norm": LAYER + "post_attention_layernorm.weight",
    "out_bias": LAYER + "self_attn.o_proj.bias",
    **{f"w{part}": LAYER + f"self_attn.{part}_proj.weight" for part in "qkvo"},
    **{f"{part}_bias": LAYER + f"self_attn.{part}_proj.bias" for part in "qkv"},
    **{f"{part}_norm": LAYER + f"self_attn.{part}_norm.weight" for part in "qk"},
    **{part: LAYER + f"mlp.{part}_proj.weight" for part in MLP},
}
GGUF_NAMES = {
    "embedding": "token_embd.weight",
    "final_norm": "output_norm.weight",
    "lm_head": "output.weight",
    "attention_norm": BLOCK + "attn_norm.weight",
    "wo": BLOCK + "attn_output.weight",
    "out_bias": BLOCK + "attn_output.bias",
    "ffn_norm": BLOCK + "ffn_norm.weight",
    "router": BLOCK + "ffn_gate_inp.weight",
    **{f"w{part}": BLOCK + f"attn_{part}.weight" for part in "qkv"},
    **{f"{part}_bias": BLOCK + f"attn_{part}.bias" for part in "qkv"},
    **{f"{part}_norm": BLOCK + f"attn_{part}_norm.weight" for part in "qk"},
    **{part: BLOCK + f"ffn_{part}.weight" for part in MLP},
    **{f"experts_{part}": BLOCK + f"ffn_{part}_exps.weight" for part in MLP},
}
# The converter can fuse these in any family.
GGUF_TENSORS = either(
    GGUF_NAMES,
    fused(BLOCK + "attn_qkv.weight", "wq", "wk", "wv"),
    fused(BLOCK + "attn_qkv.bias", "q_bias", "k_bias", "v_bias"),
    fused(BLOCK + "ffn_gate_up_exps.weight", "experts_gate", "experts_up"),
)


class Llama(Family):
    name, model_types, gguf_architectures = "Llama", ("llama",), ("llama",)
    hf_tensors: Naming = HF_TENSORS
    gguf_tensors: Naming = GGUF_TENSORS
    gguf_half_split = False  # The converter reorders Llama's queries and keys into adjacent pairs.
    hf_defaults: Mapping[str, object] = {
        "hidden_size": 4096,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "vocab_size": 32000,
        "intermediate_size": 11008,
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        return with_hf_biases(hf_llama(config), config, tensors)

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        if header.get("expert_count", int, 0) > 1:
            raise Unsupported("is a mixture of experts with Llama's layers, such as Mixtral")
        return gguf_llama(header, vocab, tensors)


def with_hf_biases(model: Config, config: Fields, tensors: Tensors) -> Config:
    """As in transformers, a bias that the config does not call for is not used."""
    wanted = config.get("attention_bias", bool, False)
    qkv, out = (wanted and HF_TENSORS[role].format(0) in tensors for role in ("q_bias", "out_bias"))
    return model.with_attention(qkv_bias=qkv, out_bias=out)
