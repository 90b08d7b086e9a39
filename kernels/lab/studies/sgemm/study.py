"""out = a · b in f32, with no tensor cores: a is m×k and b is k×n.

Each value is used many times, so the limit is arithmetic, and the art is in keeping the cores fed.
"""

import numpy as np

DIMENSIONS = ("m", "n", "k")
SWEEPS = {
    "square": [
        (64, 64, 64),
        (128, 128, 128),
        (256, 256, 256),
        (512, 512, 512),
        (1024, 1024, 1024),
        (2048, 2048, 2048),
        (4096, 4096, 4096),
    ],
    "small": [(64, 64, 64), (128, 128, 128), (256, 256, 256), (512, 512, 512)],
    "odd": [(1, 1, 1), (33, 65, 17), (130, 260, 36), (257, 129, 301)],
}
CPU_SWEEP = "small"
VARIANTS = [
    "naive.cu",
    "coalesced.cu",
    "shared-tiles.cu",
    "register-tiles.cu",
    "double-buffer.cu",
    "generated.cu",
    "cublas.py",
]
CPU_VARIANTS = ["scalar.py", "reordered.py", "blocked-threads.py", "blas.py"]
PEERS = ["cublas", "blas"]


def label(m, n, k):
    return f"{m}³" if m == n == k else f"{m}×{n}×{k}"


def inputs(rng, m, n, k):
    return rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)


def reference(a, b):
    return a @ b


def flops(a, b):
    return 2 * len(a) * b.size
