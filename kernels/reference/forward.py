"""The Llama forward pass, written to be read. It defines what every other backend must compute.

It takes several tokens at once, runs on NumPy or CuPy arrays, and leaves the matmul to its caller.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.backend.state import KvCache
from ...core.model.quant import Floats
from ...core.model.weights import Layer, Network

Matmul = Callable[[Any, Floats], Floats]
"""Multiplies weights (rows, columns) by inputs (tokens, columns), giving (tokens, rows)."""

Lap = Callable[[str], None]
"""Told the name of each stage as it ends."""


def rms_norm(x: Floats, gain: Floats, eps: float) -> Floats:
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps) * gain


def softmax(scores: Floats) -> Floats:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def silu(x: Floats) -> Floats:
    """`x` times its sigmoid, in a form that cannot overflow."""
    return x * (1 + np.tanh(x / 2)) / 2  # pyright: ignore[reportReturnType]


def rope(x: Floats, turns: Floats) -> Floats:
    """Turn each adjacent pair of `x` (token, head, head_size): as complex numbers, that is one product."""
    return (x.view(np.complex64) * turns[:, None]).view(np.float32)


def attend(queries: Floats, keys: Floats, values: Floats) -> Floats:
    """Mix `values` (kv_head, position, size) by how well `keys` match `queries` (token, head, size).

    The queries belong to the last positions. Neighbouring query heads share a key and value head.
    """
    tokens, _, head_size = queries.shape
    kv_heads, positions, _ = keys.shape
    grouped = queries.reshape(tokens, kv_heads, -1, head_size).transpose(1, 2, 0, 3)
    scores = grouped @ keys[:, None].swapaxes(-1, -2) / math.sqrt(head_size)  # (kv, group, token, position)
    for token in range(tokens - 1):
        scores[:, :, token, positions - tokens + token + 1 :] = -math.inf  # no token sees a later one
    return (softmax(scores) @ values[:, None]).transpose(2, 0, 1, 3).reshape(tokens, -1)


def project(layer: Layer[Any], x: Floats, matmul: Matmul) -> list[Floats]:
    """The queries, keys and values of `x`."""
    q, k, v = matmul(layer.wq, x), matmul(layer.wk, x), matmul(layer.wv, x)
    if (bias := layer.qkv_bias) is None:
        return [q, k, v]
    return [q + bias[: q.shape[1]], k + bias[q.shape[1] : -v.shape[1]], v + bias[-v.shape[1] :]]


class Transformer:
    """A network, its KV caches and the matmul to run it with. `xp` is the array module."""

    def __init__(self, network: Network[Any], context: int, matmul: Matmul, xp: Any = np) -> None:
        self.network, self.matmul = network, matmul
        mixers = [layer.mixer for layer in network.config.layers]
        turns = {
            one: xp.asarray(network.rope_table(one, context).view(np.complex64)[..., 0])
            for one in set(mixers)
        }
        self.turns = [turns[one] for one in mixers]
        self.caches = [
            KvCache(*xp.zeros((2, one.kv_heads, context, one.head_size), np.float32)) for one in mixers
        ]

    def forward(self, tokens: Sequence[int], start: int, lap: Lap) -> Floats:
        """Run the layers on `tokens`, the first of which is at position `start`. Gives (token, dim)."""
        matmul, eps, stop = self.matmul, self.network.config.norm_eps, start + len(tokens)
        x = self.network.embedding[list(tokens)]
        lap("embed")
        for layer, (keys, values), turns in zip(self.network.layers, self.caches, self.turns, strict=True):
            normed = rms_norm(x, layer.attention_norm, eps)
            lap("norm")
            q, k, v = (y.reshape(len(x), -1, keys.shape[-1]) for y in project(layer, normed, matmul))
            lap("qkv")
            if layer.qk_norm is not None:
                q, k = rms_norm(q, layer.qk_norm[0], eps), rms_norm(k, layer.qk_norm[1], eps)
                lap("norm")
            q, k = rope(q, turns[start:stop]), rope(k, turns[start:stop])
            lap("rope")
            keys[:, start:stop], values[:, start:stop] = k.swapaxes(0, 1), v.swapaxes(0, 1)
            mixed = attend(q, keys[:, :stop], values[:, :stop])
            lap("attention")
            x = x + matmul(layer.wo, mixed)
            if layer.out_bias is not None:
                x = x + layer.out_bias
            lap("out")

            normed = rms_norm(x, layer.ffn_norm, eps)
            lap("norm")
            gate, up = matmul(layer.gate, normed), matmul(layer.up, normed)
            lap("gate_up")
            hidden = silu(gate) * up
            lap("swiglu")
            x = x + matmul(layer.down, hidden)
            lap("down")
        return x

    def lm_head(self, x: Floats, lap: Lap) -> Floats:
        """The logits (token, vocab) of what `forward` gave."""
        normed = rms_norm(x, self.network.final_norm, self.network.config.norm_eps)
        lap("norm")
        logits = self.matmul(self.network.lm_head, normed)
        lap("logits")
        return logits
