// A block a row, 16 bytes a load where the width allows. Fewer rows are open at once, so the second and
// third passes find more of theirs in the caches.
//
// lab: define WIDTH = 4 if width % 4 == 0 else 1
// lab: tune THREADS = 256, 64, 128, 512, 1024
// lab: block = THREADS
// lab: grid = rows
// lab: load = 4 * WIDTH, 4 * WIDTH
// lab: store = 4 * WIDTH, 4 * WIDTH
#include "lab.cuh"

using Pack = Floats<WIDTH>;

extern "C" __global__ void layernorm(Pack* __restrict__ out, const Pack* __restrict__ x, const Pack* gain,
                                     const Pack* bias, int rows, int width, int rms) {
  const int packs = width / WIDTH;
  x += (size_t)blockIdx.x * packs, out += (size_t)blockIdx.x * packs;
  float mean = 0, sum = 0, squares = 0;
  if (!rms) {
    const float origin = x->at[0];
    for (int i = threadIdx.x; i < packs; i += THREADS) {
      const Pack v = x[i];
      for (const float value : v.at) sum += value - origin;
    }
    mean = origin + row_sum<THREADS, 0>(sum) / width;
  }
  for (int i = threadIdx.x; i < packs; i += THREADS) {
    const Pack v = x[i];
    for (const float value : v.at) squares += (value - mean) * (value - mean);
  }
  const float scale = rsqrtf(row_sum<THREADS, 1>(squares) / width + 1e-5f);
  for (int i = threadIdx.x; i < packs; i += THREADS) {
    Pack v = x[i];
    const Pack g = gain[i], b = rms ? Pack{} : bias[i];
    UNROLL for (int j = 0; j < WIDTH; j++) v.at[j] = (v.at[j] - mean) * scale * g.at[j] + b.at[j];
    out[i] = v;
  }
}
