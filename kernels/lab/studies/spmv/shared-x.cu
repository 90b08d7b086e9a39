// A gather from x touches up to 32 cache lines, one after another. From shared memory it waits only where
// two lanes meet in a bank. So each block copies all of x there, and then works through many rows.
//
// lab: require = vectors == 1 and 4 * columns <= shared_limit
// lab: tune IN_FLIGHT = 8, 2, 4, 12
// lab: block = 32, 32
// lab: shared = 4 * columns
// lab: grid = min(ceil(rows / 32), multiprocessors)
// lab: load = 4, 4
// lab: store = 4, 0, 1
#include "lab.cuh"

extern __shared__ float xs[];

extern "C" __global__ void __launch_bounds__(1024, 1)
    spmv(float* out, const float* values, const int* indices, const int* __restrict__ starts,
         const float* __restrict__ x, int rows, int columns) {
#pragma unroll 8
  for (int i = 32 * threadIdx.y + threadIdx.x; i < columns; i += 1024) xs[i] = x[i];
  __syncthreads();
  for (int row = threadIdx.y * gridDim.x + blockIdx.x; row < rows; row += 32 * gridDim.x) {
    const int end = starts[row + 1];
    float sum = 0;
    for (int first = starts[row] + threadIdx.x; first < end; first += 32 * IN_FLIGHT) {
      int at[IN_FLIGHT] = {};
      float factors[IN_FLIGHT] = {};
      UNROLL for (int n = 0; n < IN_FLIGHT; n++)
        if (const int i = first + 32 * n; i < end)
          at[n] = __ldcs(indices + i), factors[n] = __ldcs(values + i);
      UNROLL for (int n = 0; n < IN_FLIGHT; n++) sum += factors[n] * xs[at[n]];
    }
    sum = warp_sum(sum);
    if (threadIdx.x == 0) out[row] = sum;
  }
}
