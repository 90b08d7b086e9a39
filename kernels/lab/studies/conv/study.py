"""A convolution layer: square images (batch, channels, side, side) under square filters.

With few channels, writing out the patches for a matrix product costs more than the product itself.
"""

import numpy as np

DIMENSIONS = ("batch", "channels", "side", "window", "pad", "stride", "filters")
SWEEPS = {
    "batch": [
        (1, 5, 16, 5, 2, 1, 32),
        (16, 5, 16, 5, 2, 1, 32),
        (64, 5, 16, 5, 2, 1, 32),
        (256, 5, 16, 5, 2, 1, 32),
        (1024, 5, 16, 5, 2, 1, 32),
        (4096, 5, 16, 5, 2, 1, 32),
    ],
    "layers": [(64, 1, 28, 5, 2, 1, 32), (16, 3, 224, 7, 3, 2, 64), (16, 64, 56, 3, 1, 1, 64)],
    "odd": [(3, 1, 5, 5, 0, 1, 1), (2, 3, 19, 3, 1, 2, 7), (70, 40, 33, 3, 2, 1, 10)],
}
VARIANTS = ["im2col.cu", "direct.cu", "generated.cu", "im2col-cublas.py", "cudnn.py"]
PEERS = ["im2col-cublas"]


def label(batch, channels, side, window, pad, stride, filters):
    layer = f"×{channels}×{side}² k{window} p{pad} s{stride} f{filters}"
    return f"batch {batch}" if layer == "×5×16² k5 p2 s1 f32" else f"{batch}{layer}"


def inputs(rng, batch, channels, side, window, filters):
    shapes = (batch, channels, side, side), (filters, channels, window, window)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def reference(images, weights, window, pad, stride):
    padded = np.pad(images, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
    patches = np.lib.stride_tricks.sliding_window_view(padded, (window, window), (2, 3))[
        :, :, ::stride, ::stride
    ]
    return np.stack([np.tensordot(weights, image, ((1, 2, 3), (0, 3, 4))) for image in patches])


def flops(images, weights, side, window, pad, stride):
    return 2 * len(images) * weights.size * ((side + 2 * pad - window) // stride + 1) ** 2
