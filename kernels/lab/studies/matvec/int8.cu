// A quarter of the bytes: int8 weights and one scale a row. At this rate the unit that converts integers
// would set the pace, so each byte is placed in the low bits of a float instead.
//
// lab: format = int8
// lab: define THREADS = clamp(pow2(min(columns / 16, 2048 * multiprocessors / rows)), 32, 256)
// lab: tune THREADS = 32, 64, 128, 256
// lab: block = THREADS
// lab: grid = ceil(rows / 4)
// lab: load = (16, 16) if columns % 16 == 0 else (1, 1)
// lab: store = 4, 0, 1
#include "lab.cuh"

// 0x4b000000 is 2^23, where a float's last bit is worth 1.
INLINE float signed_byte(unsigned word, int which) {
  return __uint_as_float(__byte_perm(word ^ 0x80808080, 0x4b000000, 0x7650 + which)) - (8388608.f + 128);
}

extern "C" __global__ void matvec(float* out, const signed char* __restrict__ weights, const float* scales,
                                  const float* __restrict__ x, int rows, int columns) {
  const int top = 4 * blockIdx.x;
  const signed char* w[4];
  UNROLL for (int r = 0; r < 4; r++) w[r] = weights + (size_t)min(top + r, rows - 1) * columns;
  float sums[4] = {};
  if (columns % 16 == 0) {
    for (int column = 16 * threadIdx.x; column < columns; column += 16 * THREADS) {
      uint4 packs[4];
      UNROLL for (int r = 0; r < 4; r++) packs[r] = __ldcs((const uint4*)(w[r] + column));
      const Floats<16> xs = *(const Floats<16>*)(x + column);
      UNROLL for (int r = 0; r < 4; r++) {
        const unsigned words[] = {packs[r].x, packs[r].y, packs[r].z, packs[r].w};
        UNROLL for (int i = 0; i < 16; i++) sums[r] += signed_byte(words[i / 4], i % 4) * xs.at[i];
      }
    }
  } else {
    for (int column = threadIdx.x; column < columns; column += THREADS)
      UNROLL for (int r = 0; r < 4; r++) sums[r] += w[r][column] * x[column];
  }
  const float totals[] = {row_sum<THREADS, 0>(sums[0]), row_sum<THREADS, 1>(sums[1]),
                          row_sum<THREADS, 2>(sums[2]), row_sum<THREADS, 3>(sums[3])};
  UNROLL for (int r = 0; r < 4; r++)
    if (threadIdx.x == 0 && top + r < rows) out[top + r] = totals[r] * scales[top + r];
}
