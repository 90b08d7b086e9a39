// A warp a row: neighbouring lanes read neighbouring weights, so every sector that is fetched is used,
// and 32 times as many threads are there to hide the wait.
//
// lab: tune WARPS = 4, 1, 2, 8, 16
// lab: block = 32, WARPS
// lab: grid = ceil(rows / WARPS)
// lab: load = 4, 4
// lab: store = 4, 0, 1
#include "lab.cuh"

extern "C" __global__ void matvec(float* out, const float* weights, const float* x, int rows, int columns) {
  const int row = blockIdx.x * WARPS + threadIdx.y;
  if (row >= rows) return;
  const float* w = weights + (size_t)row * columns;
  float sum = 0;
  for (int column = threadIdx.x; column < columns; column += 32) sum += w[column] * x[column];
  sum = warp_sum(sum);
  if (threadIdx.x == 0) out[row] = sum;
}
