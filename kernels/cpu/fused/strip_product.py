"""The fused matmul kernel by itself, on one strip, so that validation can check it exactly."""

import numpy as np

from ....core.model.quant import BLOCK, Floats, round_up
from ....core.model.tensors import Tensor
from ..codegen.build import fused_library
from ..codegen.memory import zeros
from ..codegen.strips import INPUT_BLOCK_BYTES, STRIP, strip_bytes, write_strips


def multiply(tensor: Tensor, x: Floats) -> Floats:
    """`x` (tokens, columns), rounded to int8, times the first strip of a quantised `tensor`."""
    library, rows, width = fused_library(), min(STRIP, tensor.rows), round_up(tensor.columns, BLOCK)
    strip = zeros((1, strip_bytes(tensor.encoding, tensor.columns)), np.uint8)
    write_strips(tensor.read(0, rows), strip)
    inputs = zeros((len(x), width + width // BLOCK * INPUT_BLOCK_BYTES // 4), np.float32)
    inputs[:, : tensor.columns] = x
    for row in inputs:
        library.function("quantise", 3)(row.ctypes.data + 4 * width, row.ctypes.data, width // BLOCK)
    y, rounded = zeros((len(x), STRIP), np.float32), inputs.ctypes.data + 4 * width
    kernel = library.function(f"multiply_{tensor.encoding}", 8)
    kernel(strip.ctypes.data, tensor.columns, rounded, inputs.strides[0], len(x), y.ctypes.data, STRIP, 0)
    return y[:, :rows]
