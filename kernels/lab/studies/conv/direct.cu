// Direct and fused: a thread gathers its own patch, for 8 filters at once, and no column is ever written.
// The window is known only at run time, so much of the work is index arithmetic.
//
// lab: define OUT = (side + 2 * pad - window) // stride + 1
// lab: block = 128
// lab: grid = batch, ceil(OUT * OUT / 128), ceil(filters / 8)
// lab: load = 4, 4 * stride
// lab: store = 4, 4
#include "lab.cuh"

extern "C" __global__ void conv(float* out, const float* __restrict__ images,
                                const float* __restrict__ weights, int batch, int channels, int side,
                                int window, int pad, int stride, int filters) {
  constexpr int pixels = OUT * OUT;
  const int pixel = blockIdx.y * blockDim.x + threadIdx.x, first = 8 * blockIdx.z,
            depth = channels * window * window;
  if (pixel >= pixels) return;
  const int top = pixel / OUT * stride - pad, left = pixel % OUT * stride - pad;
  images += (size_t)blockIdx.x * channels * side * side;
  float sums[8] = {};
  for (int channel = 0, tap = 0; channel < channels; channel++)
    for (int y = top; y < top + window; y++)
      for (int x = left; x < left + window; x++, tap++) {
        const float value =
            y >= 0 && y < side && x >= 0 && x < side ? images[(channel * side + y) * side + x] : 0;
        UNROLL for (int f = 0; f < 8; f++)
          sums[f] += value * weights[min(first + f, filters - 1) * depth + tap];
      }
  UNROLL for (int f = 0; f < 8; f++)
    if (first + f < filters) out[((size_t)blockIdx.x * filters + first + f) * pixels + pixel] = sums[f];
}
