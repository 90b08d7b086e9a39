"""out = weights · x, which is nearly all of a decoded token's work.

Each weight is used once, so the limit is how fast memory can be read.
"""

import numpy as np

DIMENSIONS = ("rows", "columns")
SWEEPS = {
    "llama": [
        (288, 288),
        (768, 288),
        (2048, 768),
        (2048, 2048),
        (32000, 288),
        (4096, 4096),
        (11008, 4096),
        (4096, 11008),
        (32000, 4096),
    ],
    "small": [(172, 64), (288, 288), (768, 288), (2048, 768), (2048, 2048), (32000, 288)],
    "odd": [(1, 1), (7, 33), (64, 172), (257, 1000), (301, 4099), (1023, 8208)],
}
CPU_SWEEP = "small"
VARIANTS = ["thread-a-row.cu", "warp-a-row.cu", "float4.cu", "f16.cu", "int8.cu", "cublas.py"]
CPU_VARIANTS = ["scalar.py", "simd.py", "simd-threads.py", "blas.py", "tuned.py", "tuned-threads.py"]
PEERS = ["cublas", "blas", "tuned", "tuned-threads"]


def inputs(rng, rows, columns):
    return rng.random((rows, columns), np.float32) - 0.5, rng.standard_normal(columns, np.float32)


def reference(weights, x):
    return weights @ x


def flops(weights, x):
    return 2 * weights.size


def as_f16(weights, x):
    halves = weights.astype(np.float16)
    return (halves, x), (halves, x)


def as_int8(weights, x):
    """Each row has a scale of its own."""
    scales = np.maximum(np.abs(weights).max(axis=1), 1e-30) / np.float32(127)
    steps = np.rint(weights / scales[:, None]).astype(np.int8)
    return (steps, scales, x), (steps * scales[:, None], x)
