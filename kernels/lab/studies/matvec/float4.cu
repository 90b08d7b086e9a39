// 16 bytes a load, and several loads under way before the first is used. Memory is only kept busy by
// bytes in flight, so a long row also gets more than one warp.
//
// lab: define WIDTH = 4 if columns % 4 == 0 else 1
// lab: define THREADS = clamp(pow2(columns / 16), 32, 256)
// lab: tune THREADS = 32, 64, 128, 256, 512
// lab: tune IN_FLIGHT = 4, 1, 2, 8
// lab: block = THREADS, max(1, 128 // THREADS)
// lab: grid = ceil(rows / max(1, 128 // THREADS))
// lab: load = 4 * WIDTH, 4 * WIDTH
// lab: store = 4, 0, 1
#include "lab.cuh"

using Pack = Floats<WIDTH>;

extern "C" __global__ void __launch_bounds__(THREADS < 128 ? 128 : THREADS, 1)
    matvec(float* out, const Pack* __restrict__ weights, const Pack* __restrict__ x, int rows, int columns) {
  const int row = blockIdx.x * blockDim.y + threadIdx.y, packs = columns / WIDTH;
  const Pack* w = weights + (size_t)min(row, rows - 1) * packs;
  float sum = 0;
#pragma unroll 1
  for (int first = threadIdx.x; first < packs; first += IN_FLIGHT * THREADS) {
    Pack ws[IN_FLIGHT] = {};
    UNROLL for (int i = 0; i < IN_FLIGHT; i++)
      if (const int at = first + i * THREADS; at < packs) ws[i] = load_once(w + at);
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      const Pack xs = x[min(first + i * THREADS, packs - 1)];
      UNROLL for (int j = 0; j < WIDTH; j++) sum += ws[i].at[j] * xs.at[j];
    }
  }
  sum = row_sum<THREADS>(sum);
  if (threadIdx.x == 0 && row < rows) out[row] = sum;
}
