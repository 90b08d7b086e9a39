"""The `cpu-naive` rung: the reference pass, with a compiled scalar loop for each matmul."""

from collections.abc import Callable

import numpy as np

from ...core.backend import Backend, Setup
from ...core.encodings import Floats
from ...core.model import Weights
from ...core.progress import Progress
from ..blas import one_blas_thread
from ..teaching import TeachingBackend, expand
from .build import scalar_library

Rows = Callable[[int, int], None]
"""Computes the rows from `first` to `last` of one product, without the GIL."""


def scalar_matmul(
    split: Callable[[Rows, int], None], progress: Progress
) -> Callable[[Floats, Floats], Floats]:
    """A matmul on `scalar.multiply_rows`. `split(rows, count)` must get all `count` rows computed."""
    one_blas_thread()
    multiply_rows = scalar_library(progress).function("multiply_rows", 6)

    def product(matrix: Floats, x: Floats, y: Floats) -> Rows:
        addresses = y.ctypes.data, matrix.ctypes.data, x.ctypes.data
        # Naming all three arrays keeps them alive under a thread, even if its caller is interrupted.
        return lambda first, last, held=(matrix, x, y): multiply_rows(*addresses, len(x), first, last)

    def matmul(matrix: Floats, inputs: Floats) -> Floats:
        outputs = np.empty((len(inputs), len(matrix)), np.float32)
        for x, y in zip(np.ascontiguousarray(inputs, np.float32), outputs, strict=True):
            split(product(matrix, x, y), len(matrix))
        return outputs

    return matmul


def load(weights: Weights, setup: Setup, context: int, progress: Progress) -> Backend:
    matmul = scalar_matmul(lambda rows, count: rows(0, count), progress)
    return TeachingBackend(expand(weights, progress), context, matmul)
