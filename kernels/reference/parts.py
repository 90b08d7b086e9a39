"""What every part of the reference pass uses: its context, and the small functions of the papers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ...core.model.config import Glu
from ...core.model.quant import Floats

Matmul = Callable[[Any, Floats], Floats]
"""Multiplies weights (rows, columns) by inputs (tokens, columns), giving (tokens, rows)."""


class Timer(Protocol):
    layer: int  # that the pass is in

    def lap(self, stage: str) -> None:
        """Told the name of each stage as it ends."""
        ...


@dataclass(frozen=True)
class Pass:
    """One forward pass, over some tokens of which the first is at position `start`."""

    matmul: Matmul
    lap: Callable[[str], None]
    eps: float  # of RMSNorm
    start: int
    xp: Any  # the array module: NumPy or CuPy

    def norm(self, x: Floats, gain: Floats | float) -> Floats:
        normed = rms_norm(x, gain, self.eps)
        self.lap("norm")
        return normed


def rms_norm(x: Floats, gain: Floats | float, eps: float) -> Floats:
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps) * gain


def softmax(scores: Floats) -> Floats:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def sigmoid(x: Floats) -> Floats:
    """In a form that cannot overflow."""
    return (1 + np.tanh(x / 2)) / 2  # pyright: ignore[reportReturnType]


def silu(x: Floats) -> Floats:
    return x * sigmoid(x)


def gelu(x: Floats) -> Floats:
    """Its tanh approximation, with which Gemma was trained."""
    return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))  # pyright: ignore


def glu(kind: Glu, gate: Floats, up: Floats) -> Floats:
    if kind.clamp:
        limit, alpha = kind.clamp
        gate = gate.clip(None, limit)
        return gate * sigmoid(alpha * gate) * (up.clip(-limit, limit) + 1)  # pyright: ignore
    return (gelu if kind.name == "geglu" else silu)(gate) * up


def biased(x: Floats, bias: Floats | None) -> Floats:
    return x if bias is None else x + bias
