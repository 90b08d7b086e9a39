# The usual way: the patches are written out as columns, and one batched SGEMM multiplies the filters by them.
#
# lab: device = gpu
import cupy as cp
import numpy as np
from cupy_backends.cuda.libs import cublas


def prepare(out, images, weights, batch, channels, side, window, pad, stride, filters):
    across = out.shape[-1]
    pixels, depth = across * across, channels * window * window
    columns, one, zero = cp.empty((batch, depth, pixels), np.float32), np.ones(1, "f"), np.zeros(1, "f")
    im2col = cp.RawKernel(  # A thread writes one channel of one patch.
        f"""extern "C" __global__ void im2col(float* columns, const float* __restrict__ images) {{
          const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x, plane = i / {pixels};
          if (plane >= {batch * channels}) return;
          const int pixel = i % {pixels};
          #pragma unroll
          for (int tap = 0; tap < {window * window}; tap++) {{
            const unsigned y = pixel / {across} * {stride} + tap / {window} - {pad};
            const unsigned x = pixel % {across} * {stride} + tap % {window} - {pad};
            columns[(plane * {window * window} + tap) * {pixels} + pixel] =
                y < {side} && x < {side} ? images[(plane * {side} + y) * {side} + x] : 0;
          }}
        }}""",
        "im2col",
    )

    def run():
        im2col((-(-batch * channels * pixels // 256),), (256,), (columns, images))
        cublas.sgemmStridedBatched(
            *(cp.cuda.device.get_cublas_handle(), cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_N),
            *(pixels, filters, depth, one.ctypes.data),
            *(columns.data.ptr, pixels, depth * pixels),
            *(weights.data.ptr, depth, 0, zero.ctypes.data),
            *(out.data.ptr, pixels, filters * pixels, batch),
        )

    return run
