// A block copies a tile of each matrix to shared memory, where each value serves TILE threads.
//
// lab: tune TILE = 32, 8, 16
// lab: block = TILE, TILE
// lab: grid = ceil(n / TILE), ceil(m / TILE)
// lab: load = 4, 4
// lab: store = 4, 4
#include "lab.cuh"

extern "C" __global__ void sgemm(float* out, const float* a, const float* b, int m, int n, int k) {
  __shared__ float as[TILE][TILE], bs[TILE][TILE];
  const int x = threadIdx.x, y = threadIdx.y;
  const size_t column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
  float sum = 0;
  for (size_t first = 0; first < k; first += TILE) {
    as[y][x] = row < m && first + x < k ? a[row * k + first + x] : 0;
    bs[y][x] = column < n && first + y < k ? b[(first + y) * n + column] : 0;
    __syncthreads();
    UNROLL for (int i = 0; i < TILE; i++) sum += as[y][i] * bs[i][x];
    __syncthreads();
  }
  if (row < m && column < n) out[row * n + column] = sum;
}
