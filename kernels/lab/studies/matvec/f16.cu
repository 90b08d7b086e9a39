// Half the bytes: f16 weights, widened in registers and summed in f32. Now x is the larger read, so each
// piece of it serves four rows. With many rows a block is small, so that its last sum is a small part of it.
//
// lab: format = f16
// lab: define THREADS = clamp(pow2(min(columns / 8, 3072 * multiprocessors / rows)), 32, 256)
// lab: tune THREADS = 32, 64, 128, 256
// lab: block = THREADS
// lab: grid = ceil(rows / 4)
// lab: load = (16, 16) if columns % 8 == 0 else (2, 2)
// lab: store = 4, 0, 1
#include "lab.cuh"

extern "C" __global__ void matvec(float* out, const unsigned short* __restrict__ weights,
                                  const float* __restrict__ x, int rows, int columns) {
  const int top = 4 * blockIdx.x;
  const unsigned short* w[4];
  UNROLL for (int r = 0; r < 4; r++) w[r] = weights + (size_t)min(top + r, rows - 1) * columns;
  float sums[4] = {};
  if (columns % 8 == 0) {
    for (int column = 8 * threadIdx.x; column < columns; column += 8 * THREADS) {
      uint4 packs[4];
      UNROLL for (int r = 0; r < 4; r++) packs[r] = __ldcs((const uint4*)(w[r] + column));
      const Floats<8> xs = *(const Floats<8>*)(x + column);
      UNROLL for (int r = 0; r < 4; r++) {
        const unsigned pairs[] = {packs[r].x, packs[r].y, packs[r].z, packs[r].w};
        UNROLL for (int i = 0; i < 8; i++) sums[r] += from_f16(pairs[i / 2] >> i % 2 * 16) * xs.at[i];
      }
    }
  } else {
    for (int column = threadIdx.x; column < columns; column += THREADS)
      UNROLL for (int r = 0; r < 4; r++) sums[r] += from_f16(w[r][column]) * x[column];
  }
  const float totals[] = {row_sum<THREADS, 0>(sums[0]), row_sum<THREADS, 1>(sums[1]),
                          row_sum<THREADS, 2>(sums[2]), row_sum<THREADS, 3>(sums[3])};
  UNROLL for (int r = 0; r < 4; r++)
    if (threadIdx.x == 0 && top + r < rows) out[top + r] = totals[r];
}
