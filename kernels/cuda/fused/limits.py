"""The models that the fused CUDA backends cannot run."""

from ....core.model.config import Attention, DeltaNet
from ....core.model.weights import Weights
from .layout import Layout

_LARGEST_VOCABULARY = 1 << 20


def graph_unsupported_reason(weights: Weights) -> str | None:
    config = weights.config
    sizes = [("tokens", config.vocab, _LARGEST_VOCABULARY)]
    for mixer in config.mixers:
        if isinstance(mixer, Attention):
            sizes.append(("values in a head", mixer.head_size, 512))
        elif isinstance(mixer, DeltaNet):
            sizes.append(("values in a delta net's head", max(mixer.key_size, mixer.value_size), 128))
    for experts in config.expert_layers.values():
        sizes += [("experts", experts.count, 1024), ("experts for a token", experts.used, 32)]
    for what, size, most in sizes:
        if size > most:
            return f"It takes up to {most:,} {what}, and this model has {size:,}. Choose cuda-cublas."
    return None


def persistent_unsupported_reason(weights: Weights) -> str | None:
    layout = Layout(weights)
    if not layout.llama_like:
        return "Its one kernel has only Llama's kind of layer, and this model has others. Choose cuda."
    if not layout.uniform or len({part.op.stage for part in layout.layer(0)}) < len(layout.layer(0)):
        return "One kernel serves all layers, and this file mixes types. Choose cuda, or one precision."
    return graph_unsupported_reason(weights)
