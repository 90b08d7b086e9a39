"""The feed-forward blocks: one MLP, or a mixture of experts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.model.config import Experts, Mlp
from ...core.model.quant import Floats
from ...core.model.weights import Layer
from .parts import Pass, biased, glu, sigmoid, softmax

Choices = NDArray[np.intp]
"""The experts of each token: (token, used)."""


def mlp(run: Pass, spec: Mlp, layer: Layer[Any], x: Floats) -> Floats:
    gate, up = run.matmul(layer.gate, x), run.matmul(layer.up, x)
    run.lap("gate_up")
    hidden = glu(spec.glu, gate, up)
    run.lap(spec.glu.name)
    y = run.matmul(layer.down, hidden)
    run.lap("down")
    return y


def route(run: Pass, spec: Experts, layer: Layer[Any], x: Floats) -> tuple[Choices, Floats]:
    """Each token's experts, best first, and the weight of each in its mix."""
    logits = biased(run.matmul(layer.router, x), layer.router_bias)
    scores = sigmoid(logits) if spec.sigmoid else softmax(logits)
    merits = scores + layer.choice_bias if spec.choice_bias else logits
    chosen = run.xp.argsort(-merits, axis=-1)[:, : spec.used]
    weights = run.xp.take_along_axis(scores, chosen, axis=-1)
    if spec.renormalise:
        weights = weights / (weights.sum(axis=-1, keepdims=True) + 1e-6 * spec.sigmoid)
    if spec.expert_scales:
        weights = weights * layer.expert_scales[chosen]
    chosen = np.array(chosen.tolist())  # The host decides which matrices to multiply by.
    run.lap("router")
    return chosen, weights * spec.scale


def expert(run: Pass, spec: Experts, layer: Layer[Any], number: int, x: Floats) -> Floats:
    """One expert's MLP. Its weights are its own rows of the stacked matrices."""
    dim, ffn_dim = x.shape[1], spec.ffn_dim
    rows = slice(number * ffn_dim, (number + 1) * ffn_dim)
    gate, up = run.matmul(layer.experts_gate[rows], x), run.matmul(layer.experts_up[rows], x)
    if spec.biases:
        bias = layer.experts_gate_up_bias[number]
        gate, up = gate + bias[:ffn_dim], up + bias[ffn_dim:]
    y = run.matmul(layer.experts_down[number * dim : (number + 1) * dim], glu(spec.glu, gate, up))
    return y + layer.experts_down_bias[number] if spec.biases else y


def mix(run: Pass, spec: Experts, layer: Layer[Any], x: Floats, chosen: Choices, weights: Floats) -> Floats:
    """Each expert takes all of the tokens that chose it at once."""
    y = run.xp.zeros_like(x)
    for number in np.unique(chosen).tolist():
        tokens, places = map(run.xp.asarray, np.nonzero(chosen == number))
        y[tokens] += weights[tokens, places][:, None] * expert(run, spec, layer, number, x[tokens])
        run.lap("experts")
    return y


def mixture_of_experts(run: Pass, spec: Experts, layer: Layer[Any], x: Floats) -> tuple[Floats, Choices]:
    """The whole block, from the residual stream `x`, and the experts that it used."""
    normed = run.norm(x, layer.ffn_norm)
    if spec.dense:
        dense = run.norm(mlp(run, spec.dense, layer, normed), layer.dense_post_norm)
        chosen, weights = route(run, spec, layer, run.norm(x, layer.router_norm))
        sparse = mix(run, spec, layer, run.norm(x, layer.experts_norm), chosen, weights)
        return dense + run.norm(sparse, layer.experts_post_norm), chosen
    chosen, weights = route(run, spec, layer, normed)
    y = mix(run, spec, layer, normed, chosen, weights)
    if spec.shared:
        gate = sigmoid(run.matmul(layer.shared_gate, normed))
        run.lap("router")
        y += gate * mlp(run, spec.shared, layer, normed)
    return y, chosen
