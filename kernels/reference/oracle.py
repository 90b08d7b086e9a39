"""The reference pass as the right answer for validation and `quality`. It never holds a model as f32."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from ...core.backend.state import SequenceState
from ...core.model.quant import Floats
from ...core.model.tensors import Tensor
from ...core.model.weights import Weights
from .backend import untimed
from .blas import one_blas_thread
from .forward import Transformer


def _matmul(tensor: Tensor, x: Floats) -> Floats:
    y = np.empty((len(x), tensor.rows), np.float32)
    tensor.in_chunks(lambda start, stop: np.copyto(y[:, start:stop], x @ tensor.floats(start, stop).T))
    return y


def reference_pass(
    weights: Weights, past: SequenceState, tokens: Sequence[int], last: int
) -> tuple[Floats, SequenceState]:
    """Run `tokens` after `past`. Gives the f32 logits after each of the `last` ones, and the whole state."""
    one_blas_thread()
    transformer = Transformer(weights, past.length + len(tokens), _matmul)
    for own, given in zip(chain(*transformer.caches), chain(*past.layers), strict=True):
        own[:, : past.length] = given
    logits = transformer.lm_head(transformer.forward(tokens, past.length, untimed)[-last:], untimed)
    return logits, SequenceState(transformer.caches)
