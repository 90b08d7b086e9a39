# The `cpu` backend's own kernel, on one core. The weights are packed in strips of 32 rows, so that they are
# read as one prefetched stream, and each lane of a vector keeps the sum of a row of its own.
import numba
import numpy as np

from llamascope.kernels.cpu.codegen.build import fused_library
from llamascope.kernels.cpu.codegen.jit import call
from llamascope.kernels.cpu.codegen.memory import zeros
from llamascope.kernels.cpu.codegen.strips import STRIP, strip_bytes, strip_count, write_strips


@numba.njit(cache=True)
def each_strip(multiply, strips, x, sums, out):
    for strip in range(len(strips)):
        weights, own_sums = strips[strip].ctypes.data, sums[strip].ctypes.data
        call(multiply, weights, len(x), x.ctypes.data, 0, 1, own_sums, STRIP, 0)
    for row in range(len(out)):  # The last strip may have rows to spare.
        out[row] = sums[row // STRIP, row % STRIP]


def prepare(out, weights, x):
    """Packing is not timed: a backend does it once, as it loads."""
    strips = zeros((strip_count(len(weights)), strip_bytes("f32", len(x))), np.uint8)
    write_strips(weights, strips)
    multiply, sums = fused_library().address("multiply_f32"), zeros((len(strips), STRIP), np.float32)
    return lambda: each_strip(multiply, strips, x, sums, out)
