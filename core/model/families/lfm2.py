"""LFM2 and LFM2.5: mostly gated short convolutions, with a few layers of attention."""

from collections.abc import Mapping
from dataclasses import replace

from ..config import Config, Mlp, ShortConv
from ..fields import Fields
from ..quant import round_up
from .family import Family, Tensors, Unsupported, attentions, with_all, with_each, with_windows
from .gguf_keys import gguf_llama, gguf_window
from .hf_config import hf_llama, layers_of_type
from .llama import BLOCK, GGUF_NAMES, GGUF_TENSORS, HF_TENSORS, LAYER, MLP
from .sources import Naming, by_mixer

MLP_NAMES = "w1", "w3", "w2"

_HF: Naming = {
    **HF_TENSORS,
    **{part: LAYER + f"feed_forward.{name}.weight" for part, name in zip(MLP, MLP_NAMES, strict=True)},
    **{f"{part}_norm": LAYER + f"self_attn.{part}_layernorm.weight" for part in "qk"},
    "final_norm": "model.embedding_norm.weight",
    "attention_norm": LAYER + "operator_norm.weight",
    "ffn_norm": LAYER + "ffn_norm.weight",
    "wo": by_mixer(LAYER + "self_attn.out_proj.weight", LAYER + "conv.out_proj.weight"),
    "w_in": LAYER + "conv.in_proj.weight",
    "conv": LAYER + "conv.conv.weight",
}
_GGUF: Naming = {
    **GGUF_TENSORS,
    "final_norm": ("token_embd_norm.weight", "output_norm.weight"),  # The second is Ollama's.
    "wo": by_mixer(GGUF_NAMES["wo"], BLOCK + "shortconv.out_proj.weight"),
    "w_in": BLOCK + "shortconv.in_proj.weight",
    "conv": BLOCK + "shortconv.conv.weight",
}


class Lfm2(Family):
    name, model_types, hf_wrappers = "LFM2", ("lfm2",), ("lfm2_vl",)
    gguf_architectures, gguf_half_split = ("lfm2",), True
    hf_tensors, gguf_tensors = _HF, _GGUF
    hf_defaults: Mapping[str, object] = {
        "vocab_size": 65536,
        "hidden_size": 2560,
        "intermediate_size": 12288,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 128000,
        "tie_word_embeddings": True,
        "rope_theta": 1e6,
        "block_ffn_dim_multiplier": 1,
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        return with_all(hf_lfm2(config), ffn=Mlp(_hf_ffn_dim(config)))

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        if shape := tensors.get("blk.0.ffn_down.weight"):  # Some of Ollama's files state another width.
            header = header.overlaid({"feed_forward_length": shape[-1]})
        model = with_windows(gguf_llama(header, vocab, tensors), gguf_window(header))
        convolves = [mixer.kv_heads == 0 for mixer in attentions(model)]
        return _hybrid(model, header.count("shortconv.l_cache"), convolves)


def hf_lfm2(config: Fields) -> Config:
    if config.get("conv_bias", bool, False):
        raise Unsupported("has biases in its convolutions")
    model = replace(hf_llama(config), norm_eps=config.positive("norm_eps", 1e-5))
    numbers = list(range(len(model.layers)))
    attending = config.list_of("full_attn_idxs", int, numbers)
    convolves = layers_of_type(config, "conv", [number not in attending for number in numbers])
    return _hybrid(model, config.count("conv_L_cache", 3), convolves)


def _hf_ffn_dim(config: Fields) -> int:
    """The config may give the width of an MLP with no gate, of which a GLU gets two thirds."""
    width = config.count(config.first("block_ff_dim", "intermediate_size"))
    if not config.get("block_auto_adjust_ff_dim", bool, True):
        return width
    if multiplier := config.optional("block_ffn_dim_multiplier"):
        return round_up(int(multiplier * (2 * width // 3)), config.count("block_multiple_of", 256))
    return 2 * width // 3


def _hybrid(model: Config, taps: int, convolves: list[bool]) -> Config:
    pairs = zip(attentions(model), convolves, strict=True)
    mixers = (ShortConv(model.dim, taps) if conv else replace(mixer, qk_norm=True) for mixer, conv in pairs)
    return with_each(model, mixer=mixers)
