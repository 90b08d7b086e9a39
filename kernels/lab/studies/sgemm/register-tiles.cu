// Each thread keeps 8×8 outputs in registers: 16 reads of shared memory now feed 64 multiply-adds, where
// two fed one.
//
// lab: block = 16, 16
// lab: grid = ceil(n / 128), ceil(m / 128)
// lab: load = 4, 4
// lab: store = 4, 4, 16
#include "lab.cuh"

extern "C" __global__ void __launch_bounds__(256, 2)
    sgemm(float* out, const float* a, const float* b, int m, int n, int k) {
  __shared__ float as[128][8], bs[8][128];
  const int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * 128, left = blockIdx.x * 128;
  float sums[8][8] = {};
  for (int first = 0; first < k; first += 8) {
    UNROLL for (int part = 0; part < 4; part++) {
      const int i = 256 * part + 16 * y + x, row = top + i / 8, column = left + i % 128;
      as[i / 8][i % 8] = row < m && first + i % 8 < k ? a[(size_t)row * k + first + i % 8] : 0;
      bs[i / 128][i % 128] =
          column < n && first + i / 128 < k ? b[(size_t)(first + i / 128) * n + column] : 0;
    }
    __syncthreads();
    UNROLL for (int i = 0; i < 8; i++)
      UNROLL for (int r = 0; r < 8; r++)
        UNROLL for (int c = 0; c < 8; c++) sums[r][c] += as[y + 16 * r][i] * bs[i][x + 16 * c];
    __syncthreads();
  }
  UNROLL for (int r = 0; r < 8; r++)
    UNROLL for (int c = 0; c < 8; c++)
      if (const int row = top + y + 16 * r, column = left + x + 16 * c; row < m && column < n)
        out[(size_t)row * n + column] = sums[r][c];
}
