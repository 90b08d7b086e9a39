"""The `numpy` rung: the reference pass with BLAS on one thread."""

from collections.abc import Sequence

import numpy as np
import threadpoolctl

from ..core.backend import Backend, Setup
from ..core.encodings import Floats
from ..core.model import Weights
from ..core.progress import Progress
from ..core.tensors import Tensor
from .reference import Transformer
from .teaching import TeachingBackend, expand, untimed


def one_blas_thread() -> None:
    """Keep BLAS to one thread in this process: its idle workers spin, and would slow every other rung.

    This does not reach Apple's Accelerate, which `main` limits before NumPy is imported.
    """
    threadpoolctl.threadpool_limits(1, "blas")


def load(weights: Weights, setup: Setup, context: int, progress: Progress) -> Backend:
    one_blas_thread()
    backend = TeachingBackend(expand(weights, progress), context, lambda matrix, x: x @ matrix.T)
    backend.prefill_chunk = 32
    return backend


def reference_logits(weights: Weights, tokens: Sequence[int]) -> Floats:
    """The f32 logits after each of `tokens`, expanding only a few rows of the weights at a time."""

    def matmul(tensor: Tensor, x: Floats) -> Floats:
        y = np.empty((len(x), tensor.rows), np.float32)
        tensor.in_chunks(lambda start, stop: np.copyto(y[:, start:stop], x @ tensor.floats(start, stop).T))
        tensor.release()
        return y

    one_blas_thread()
    transformer = Transformer(weights, len(tokens), matmul)
    return transformer.classify(transformer.forward(tokens, 0, untimed), untimed)
