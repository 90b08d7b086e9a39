"""Each row less its mean, over its deviation, times a gain, plus a bias. With rms=1 it is RMSNorm.

Every other row has a mean 1,000 times its deviation, which the mean square less the squared mean fails.
RMSNorm takes no mean and adds no bias.
"""

import numpy as np

DIMENSIONS = ("rows", "width", "rms")
SWEEPS = {
    "layernorm": [
        (64, 768, 0),
        (4096, 256, 0),
        (4096, 1023, 0),
        (8192, 768, 0),
        (256, 32768, 0),
        (4096, 4096, 0),
        (16384, 4096, 0),
        (4096, 16384, 0),
    ],
    "rmsnorm": [(1, 4096, 1), (512, 2048, 1), (4096, 1023, 1), (4096, 4096, 1), (16384, 4096, 1)],
    "small": [(64, 288, 0), (64, 768, 0), (512, 1023, 0), (1024, 4096, 0), (1024, 4096, 1)],
    "odd": [(3, 1, 0), (5, 37, 0), (301, 1028, 0), (9, 4099, 1), (3, 70001, 0), (2, 70000, 1)],
}
CPU_SWEEP = "small"
VARIANTS = [
    "naive.cu",
    "warp-shuffle.cu",
    "float4.cu",
    "double-buffer.cu",
    "shaped.cu",
    "cupy.py",
    "pytorch.py",
]
CPU_VARIANTS = ["scalar.py", "simd-threads.py", "numpy.py", "pytorch-cpu.py"]
PEERS = ["pytorch", "cupy", "pytorch-cpu", "numpy"]
TOLERANCE = 3e-4  # f32 holds a mean of 1,000 to only 3e-5


def label(rows, width, rms):
    return f"{rows}×{width}" + " rms" * bool(rms)


def inputs(rng, rows, width):
    x = rng.standard_normal((rows, width), np.float32)
    x[1::2] += 1000
    return x, rng.uniform(0.5, 1.5, width), rng.standard_normal(width)


def reference(x, gain, bias, rms):
    y = x - (0 if rms else x.mean(axis=1, keepdims=True))
    y /= np.sqrt(np.einsum("ij,ij->i", y, y) / len(gain) + 1e-5)[:, None]
    y *= gain
    y += 0 if rms else bias
    return y


def flops(x, gain, bias, rms):
    return (4 if rms else 7) * x.size
