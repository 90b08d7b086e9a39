// Compiled for the input: a row gets just enough threads to hold it in registers, so memory is read once
// and all of a row's loads are in flight together. Narrow rows share a block; few rows get more threads.
//
// lab: define WIDTH = 4 if width % 4 == 0 else 1
// lab: define PACKS = width // WIDTH
// lab: define RMS = rms
// lab: define A_THREAD = 4 if rows < 2 * multiprocessors else 32 if width > 8192 else 16 if WIDTH == 4 else 8
// lab: define THREADS = clamp(pow2(width / A_THREAD), 32, 1024)
// lab: tune THREADS = 32, 64, 128, 256, 512, 1024
// lab: define HELD = min(ceil(PACKS / THREADS), 32 // WIDTH)
// lab: define ROWS = max(1, 128 // THREADS)
// lab: block = THREADS, ROWS
// lab: grid = ceil(rows / ROWS)
// lab: load = 4 * WIDTH, 4 * WIDTH
// lab: store = 4 * WIDTH, 4 * WIDTH
#include "lab.cuh"

using Pack = Floats<WIDTH>;

extern "C" __global__ void __launch_bounds__(THREADS * ROWS, 1024 / (THREADS * ROWS))
    layernorm(Pack* __restrict__ out, const Pack* __restrict__ x, const Pack* __restrict__ gain,
              const Pack* __restrict__ bias, int rows) {
  constexpr float SHARE = 1.f / (PACKS * WIDTH);
  const int row = blockIdx.x * ROWS + threadIdx.y;
  __builtin_assume(threadIdx.x < THREADS);
  x += (size_t)min(row, rows - 1) * PACKS, out += (size_t)row * PACKS;
  Pack held[HELD];
  UNROLL for (int n = 0; n < HELD; n++)
    if (const int i = threadIdx.x + n * THREADS; i < PACKS) held[n] = load_once(x + i);
  auto each = [&](auto use) {
    UNROLL for (int n = 0; n < HELD; n++)
      if (const int i = threadIdx.x + n * THREADS; i < PACKS) use(i, held[n]);
    for (int i = threadIdx.x + HELD * THREADS; i < PACKS; i += THREADS) use(i, x[i]);  // too wide to hold
  };

  float mean = 0, sum = 0, squares = 0;
  if (!RMS) {
    const float origin = x->at[0];
    each([&](int, Pack v) { UNROLL for (int j = 0; j < WIDTH; j++) sum += v.at[j] - origin; });
    mean = origin + row_sum<THREADS, 0>(sum) * SHARE;
  }
  each([&](int, Pack v) {
    UNROLL for (int j = 0; j < WIDTH; j++) squares += (v.at[j] - mean) * (v.at[j] - mean);
  });
  const float scale = rsqrtf(row_sum<THREADS, 1>(squares) * SHARE + 1e-5f);
  if (row >= rows) return;
  each([&](int i, Pack v) {
    const Pack g = gain[i], b = RMS ? Pack{} : bias[i];
    UNROLL for (int j = 0; j < WIDTH; j++) v.at[j] = (v.at[j] - mean) * scale * g.at[j] + b.at[j];
    out[i] = v;
  });
}
