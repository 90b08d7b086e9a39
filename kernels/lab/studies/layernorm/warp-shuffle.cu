// A warp a row: loads are coalesced, and the lanes' sums meet by shuffles, with no shared memory.
//
// lab: block = 32, 4
// lab: grid = ceil(rows / 4)
// lab: load = 4, 4
// lab: store = 4, 4
#include "lab.cuh"

extern "C" __global__ void layernorm(float* __restrict__ out, const float* __restrict__ x, const float* gain,
                                     const float* bias, int rows, int width, int rms) {
  const size_t row = blockIdx.x * blockDim.y + threadIdx.y;
  if (row >= rows) return;
  x += row * width, out += row * width;
  float sum = 0, squares = 0;
  if (!rms)
    for (int i = threadIdx.x; i < width; i += 32) sum += x[i] - x[0];
  const float mean = rms ? 0 : x[0] + warp_sum(sum) / width;
  for (int i = threadIdx.x; i < width; i += 32) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = rsqrtf(warp_sum(squares) / width + 1e-5f);
  for (int i = threadIdx.x; i < width; i += 32)
    out[i] = (x[i] - mean) * scale * gain[i] + (rms ? 0 : bias[i]);
}
