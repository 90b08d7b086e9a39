"""f32 weights on the GPU for the simple backends, side by side so that a plain read can sweep them."""

from typing import Any

import cupy as cp
import numpy as np

from ....core.model.quant import round_up
from ....core.model.tensors import Tensor
from ....core.model.weights import Weights
from ....core.system.progress import Progress
from ...loading import with_progress
from ..runtime.bandwidth import Reader


def upload_f32(weights: Weights, progress: Progress) -> tuple[dict[Tensor, Any], Reader]:
    """Each matrix as a CuPy array, and a reader of those that a token multiplies by."""
    sizes = {tensor: round_up(tensor.rows * tensor.columns, 64) for tensor in weights.matrices()}
    memory, arrays, used = cp.zeros(sum(sizes.values()), np.float32), {}, 0
    expand = with_progress(weights, progress, Tensor.expanded)
    for tensor, size in sizes.items():
        arrays[tensor] = memory[used : used + tensor.rows * tensor.columns].reshape(tensor.rows, -1)
        arrays[tensor].set(expand(tensor))
        used += size
    cp.cuda.Stream.null.synchronize()
    return arrays, Reader(memory, 4 * sum(sizes[tensor] for tensor in weights.multiplied()))
