"""The tensors in which files keep a model's weights. Most are named as a field of `Layer` or `Network`."""

from collections.abc import Mapping

import numpy as np

from ..model.config import Attention, Experts, LayerSpec
from ..model.families.sources import Shape
from ..model.quant import Floats
from ..model.tensors import Tensor
from ..model.views import Picked
from ..model.weights import MATRICES

KV_ROLES = "wk", "wv", "k_norm"
"""Checkpoints have these even in a layer that shares another's KV cache."""

_TURNED = "wq", "wk", "q_bias", "k_bias", "q_norm", "k_norm"


def roles_of(weight: str, shape: Shape, spec: LayerSpec) -> dict[str, Shape]:
    """The role and shape of each tensor that makes up `weight`. A vector is a matrix of one column."""
    match weight, spec.mixer, spec.ffn:
        case "qkv_bias", Attention(q_dim=q_dim, kv_dim=kv_dim), _:
            sizes = {"q_bias": q_dim, "k_bias": kv_dim, "v_bias": kv_dim}
            return {role: (size, 1) for role, size in sizes.items() if role == "q_bias" or shape != (q_dim,)}
        case "qk_norm", _, _:
            return dict.fromkeys(("q_norm", "k_norm")[: shape[0]], (shape[1], 1))
        case "conv", _, _:
            return {weight: (*reversed(shape), 1)}
        case "experts_gate_up_bias", _, Experts(count=count, ffn_dim=ffn_dim):
            return dict.fromkeys(("experts_gate_bias", "experts_up_bias"), (count, ffn_dim, 1))
        case "experts_gate" | "experts_up" | "experts_down", _, Experts(count=count):
            return {weight: (count, shape[0] // count, shape[1])}
        case _:
            return {weight: shape if weight in MATRICES else (*shape, 1)}


def read_vector(weight: str, shape: Shape, parts: Mapping[str, Tensor]) -> Floats:
    """Join the tensors of `roles_of(weight)`."""
    values = [part.floats() for part in parts.values()]
    if weight == "conv":
        return np.ascontiguousarray(values[0].reshape(shape[::-1]).T)
    if weight == "experts_gate_up_bias":
        return np.hstack([one.reshape(shape[0], -1) for one in values])
    return np.concatenate(values).reshape(shape)


def in_adjacent_pairs(role: str, tensor: Tensor, spec: LayerSpec) -> Tensor:
    """From a file in which RoPE pairs each value of the first half that it covers with one of the second."""
    if role not in _TURNED or not isinstance(mixer := spec.mixer, Attention):
        return tensor
    dims = mixer.rope.dims or mixer.head_size
    pairs = [half * dims // 2 + pair for pair in range(dims // 2) for half in (0, 1)]
    return Picked(tensor, mixer.head_size, [*pairs, *range(dims, mixer.head_size)])


def share_read(role: str, spec: LayerSpec, tied: bool) -> float:
    """How much of it decoding a token reads. One row of a table counts as nothing."""
    if role == "layer_embedding" or (role == "embedding" and not tied):
        return 0
    if isinstance(spec.ffn, Experts) and role.startswith(("experts_gate", "experts_up", "experts_down")):
        return spec.ffn.used / spec.ffn.count
    return 1
