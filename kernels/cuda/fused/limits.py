"""The models that the fused CUDA backends cannot run."""

from ....core.model.weights import Weights
from .layout import Layout

_WIDEST_HEAD, _LARGEST_VOCABULARY = 256, 1 << 20


def graph_unsupported_reason(weights: Weights) -> str | None:
    config, head_size = weights.config, weights.config.layers[0].mixer.head_size
    if head_size > _WIDEST_HEAD or config.vocab > _LARGEST_VOCABULARY:
        return (
            f"It takes heads of up to {_WIDEST_HEAD} values and up to {_LARGEST_VOCABULARY:,} tokens; "
            f"this model has {head_size} and {config.vocab:,}. Choose cuda-cublas."
        )
    return None


def persistent_unsupported_reason(weights: Weights) -> str | None:
    layout = Layout(weights)
    if not layout.uniform or any(len(layout.parts(op)) > 1 for op in layout.layer_ops):
        return "One kernel serves all layers, and this file mixes types. Choose cuda, or one precision."
    return graph_unsupported_reason(weights)
