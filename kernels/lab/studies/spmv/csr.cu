// Our own CSR, a warp a row: the lanes read neighbouring non-zeros, several each before any is used, and
// gather from x through the cache. With more vectors, ACROSS lanes share a non-zero and take WIDTH each.
//
// lab: define WIDTH = 4 if vectors % 4 == 0 else 1
// lab: define ACROSS = min(32, pow2(vectors / WIDTH))
// lab: tune IN_FLIGHT = 8, 1, 2, 4
// lab: block = 32, 4
// lab: grid = ceil(rows / 4), ceil(vectors / (WIDTH * ACROSS))
// lab: load = 4, 4, 32 // ACROSS
// lab: store = 4 * WIDTH, 4 * WIDTH, ACROSS
#include "lab.cuh"

#ifndef VALUE  // The f16 and fp8 variants are this kernel, with other values.
#define VALUE float
#define WIDEN(value) value
#endif

using Pack = Floats<WIDTH>;

extern "C" __global__ void spmv(float* out, const VALUE* values, const int* indices, const int* starts,
                                const float* __restrict__ x, int rows, int columns, int vectors) {
  constexpr int ALONG = 32 / ACROSS;
  const int row = blockIdx.x * blockDim.y + threadIdx.y;
  const int vector = (blockIdx.y * ACROSS + threadIdx.x % ACROSS) * WIDTH;
  if (row >= rows) return;
  const int end = vector < vectors ? starts[row + 1] : 0;
  Pack sums = {};
  for (int first = starts[row] + threadIdx.x / ACROSS; first < end; first += IN_FLIGHT * ALONG) {
    int at[IN_FLIGHT] = {};
    VALUE factors[IN_FLIGHT] = {};
    UNROLL for (int n = 0; n < IN_FLIGHT; n++)
      if (const int i = first + n * ALONG; i < end)
        at[n] = __ldcs(indices + i), factors[n] = __ldcs(values + i);
    UNROLL for (int n = 0; n < IN_FLIGHT; n++) {
      const Pack xs = *(const Pack*)(x + (size_t)at[n] * vectors + vector);
      UNROLL for (int j = 0; j < WIDTH; j++) sums.at[j] += WIDEN(factors[n]) * xs.at[j];
    }
  }
  UNROLL for (int j = 0; j < WIDTH; j++) sums.at[j] = warp_sum(sums.at[j], ACROSS);
  if (threadIdx.x < ACROSS && vector < vectors) *(Pack*)(out + (size_t)row * vectors + vector) = sums;
}
