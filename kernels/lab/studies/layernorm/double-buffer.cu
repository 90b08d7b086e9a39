// Each block stays, and works on one row in shared memory while the next is copied in beside it. Memory is
// read once, and never rests during a reduction. What does not fit of a very wide row is read in place.
//
// lab: define WIDTH = 4 if width % 4 == 0 else 1
// lab: define STAGED = min(width, (shared_limit - 1024) // 8) // WIDTH
// lab: define THREADS = clamp(pow2(width / 16), 64, 1024)
// lab: tune THREADS = 64, 128, 256, 512, 1024
// lab: block = THREADS
// lab: shared = 8 * WIDTH * STAGED
// lab: grid = min(rows, multiprocessors * clamp(shared_limit // (8 * WIDTH * STAGED + 1280), 1, 1024 // THREADS))
// lab: load = 4 * WIDTH, 4 * WIDTH
// lab: store = 4 * WIDTH, 4 * WIDTH
#include "lab.cuh"

using Pack = Floats<WIDTH>;
extern __shared__ Pack buffers[];

extern "C" __global__ void __launch_bounds__(THREADS)
    layernorm(Pack* __restrict__ out, const Pack* __restrict__ x, const Pack* gain, const Pack* bias,
              int rows, int width, int rms) {
  const int packs = width / WIDTH;
  // A thread reads only what it has copied itself, so the buffers need no barrier.
  auto fetch = [&](size_t row, Pack* buffer) {
    if (row < rows)
      for (int i = threadIdx.x; i < STAGED; i += THREADS) copy_async(buffer + i, x + row * packs + i);
  };
  fetch(blockIdx.x, buffers);
  await_copies<1>();
  int turn = 0;
  for (size_t row = blockIdx.x; row < rows; row += gridDim.x, turn ^= 1) {
    const float origin = x[row * packs].at[0];
    fetch(row + gridDim.x, buffers + (turn ^ 1) * STAGED);
    await_copies<1>();
    auto each = [&](auto use) {
      for (int i = threadIdx.x; i < packs; i += THREADS)
        if (i < STAGED) use(i, buffers[turn * STAGED + i]);
        else use(i, x[row * packs + i]);
    };
    float sum = 0, squares = 0;
    each([&](int, Pack v) { for (const float value : v.at) sum += value - origin; });
    sum = row_sum<THREADS, 0>(sum);
    const float mean = rms ? 0 : origin + sum / width;
    each([&](int, Pack v) { for (const float value : v.at) squares += (value - mean) * (value - mean); });
    const float scale = rsqrtf(row_sum<THREADS, 1>(squares) / width + 1e-5f);
    each([&](int i, Pack v) {
      const Pack g = gain[i], b = rms ? Pack{} : bias[i];
      UNROLL for (int j = 0; j < WIDTH; j++) v.at[j] = (v.at[j] - mean) * scale * g.at[j] + b.at[j];
      out[row * packs + i] = v;
    });
  }
}
