// Double buffering with every tile size a parameter, for the auto-tuner. A small product has too few tiles
// to fill the GPU, so it gets small ones, and SLICES groups of threads share the depth of each.
//
// lab: define SCALE = (m * n > 768 * multiprocessors) + (m * n > 3072 * multiprocessors) + (m * n > 12288 * multiprocessors)
// lab: define TILE_M = 16 if SCALE == 0 else 32 if SCALE == 1 else 64 if SCALE == 2 else 128
// lab: define TILE_N = 32 if SCALE == 0 else 64 if SCALE == 1 else 128
// lab: define TILE_K = (128 if k > 64 else 64) if SCALE == 0 else 64 if SCALE == 1 else 32 if SCALE == 2 else 16
// lab: define THREAD_M = 4 if SCALE == 0 else 8
// lab: define THREAD_N = 4 if SCALE < 2 else 8
// lab: define SLICES = 8 if SCALE == 0 else 4 if SCALE == 1 else 2 if SCALE == 2 else 1
// lab: tune TILE_M = 16, 32, 64, 128, 256
// lab: tune TILE_N = 32, 64, 128, 256
// lab: tune TILE_K = 8, 16, 32, 64, 128
// lab: tune THREAD_M = 4, 8, 16
// lab: tune THREAD_N = 4, 8
// lab: tune SLICES = 1, 2, 4, 8
// lab: define THREADS = TILE_M // THREAD_M * (TILE_N // THREAD_N) * SLICES
// lab: define SHARED = 4 * max(2 * TILE_K * (TILE_M + 4 + TILE_N), (SLICES > 1) * SLICES * TILE_M * TILE_N)
// lab: define WHOLE = m % TILE_M == 0 and n % TILE_N == 0 and k % TILE_K == 0
// lab: require = TILE_M % (4 * THREAD_M) == 0 and TILE_N % (8 * THREAD_N) == 0 and 64 <= THREADS <= 512
// lab: require = TILE_K * min(TILE_M, TILE_N) >= 4 * THREADS and TILE_K * (TILE_M + TILE_N) <= 32 * THREADS
// lab: require = SHARED <= shared_limit and TILE_K >= 2 * SLICES and THREADS * THREAD_M * THREAD_N <= 32768
// lab: block = THREADS
// lab: shared = SHARED
// lab: grid = ceil(n / TILE_N), ceil(m / TILE_M)
// lab: load = 16, 16
// lab: store = (16, 16, 8) if WHOLE else (4, 16, 8)
#include "tiles.cuh"

constexpr int DOWN = TILE_M / THREAD_M, ACROSS = TILE_N / THREAD_N;  // the threads of one slice
constexpr int A_PITCH = TILE_M / 4 + 1, B_PITCH = TILE_N / 4, BUFFER = TILE_K * (A_PITCH + B_PITCH);
constexpr int A_LOADS = TILE_K * TILE_M / 4 / THREADS, B_LOADS = TILE_K * TILE_N / 4 / THREADS;
constexpr int DEPTH = TILE_K / SLICES;
constexpr int BLOCKS = SLICES == 1 && THREAD_M * THREAD_N <= 64 && A_LOADS + B_LOADS <= 4 ? 512 / THREADS : 1;

extern __shared__ Four buffers[];

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    sgemm(float* out, const float* __restrict__ a, const float* __restrict__ b, int m, int n, int k) {
  const unsigned t = threadIdx.x, top = blockIdx.y * TILE_M, left = blockIdx.x * TILE_N;
  __builtin_assume(t < THREADS);
  // A warp is 4 threads down and 8 across, zigzagging so that neighbouring lanes share what they read.
  const unsigned slice = t / (DOWN * ACROSS), warp = t % (DOWN * ACROSS) / 32, lane = t % 32;
  const unsigned y = warp / (ACROSS / 8) * 4 + lane / 16 * 2 + lane % 2, x = warp % (ACROSS / 8) * 8 + lane / 2 % 8;

  Four next_a[A_LOADS], next_b[B_LOADS];
  auto a_row = [&](int i) { return (t + i * THREADS) / 2 % TILE_M; };
  auto a_depth = [&](int i) { return (t + i * THREADS) / (2 * TILE_M) * 8 + t % 2 * 4; };
  auto fetch = [&](int first) {
    UNROLL for (int i = 0; i < A_LOADS; i++) next_a[i] = load_four(a, m, k, top + a_row(i), first + a_depth(i));
    UNROLL for (int i = 0; i < B_LOADS; i++)
      next_b[i] = load_four(b, k, n, first + t / B_PITCH + i * THREADS / B_PITCH, left + t % B_PITCH * 4);
  };
  auto stash = [&](Four* buffer) {
    UNROLL for (int i = 0; i < A_LOADS; i++)
      UNROLL for (int j = 0; j < 4; j++) ((float*)buffer)[(a_depth(i) + j) * 4 * A_PITCH + a_row(i)] = next_a[i].at[j];
    UNROLL for (int i = 0; i < B_LOADS; i++) buffer[TILE_K * A_PITCH + t + i * THREADS] = next_b[i];
    __syncthreads();
  };
  // The registers are double-buffered too: the next step's values are read during this step's arithmetic.
  Four down[2][THREAD_M / 4], across[2][THREAD_N / 4], sums[THREAD_M][THREAD_N / 4] = {};
  auto read = [&](const Four* buffer, int step) {
    const int depth = slice * DEPTH + step;
    UNROLL for (int r = 0; r < THREAD_M / 4; r++) down[step % 2][r] = buffer[depth * A_PITCH + y + r * DOWN];
    UNROLL for (int c = 0; c < THREAD_N / 4; c++)
      across[step % 2][c] = buffer[TILE_K * A_PITCH + depth * B_PITCH + x + c * ACROSS];
  };
  static_assert(DEPTH % 2 == 0);

  fetch(0);
  stash(buffers);
  read(buffers, 0);
  for (int first = 0, at = 0; first < k; first += TILE_K) {
    fetch(first + TILE_K < k ? first + TILE_K : first);  // Fetching the last tiles twice is cheaper than a branch.
    UNROLL for (int step = 0; step < DEPTH; step++) {
      if (step == DEPTH - 1) stash(buffers + (at = BUFFER - at));
      read(buffers + at, (step + 1) % DEPTH);
      UNROLL for (int r = 0; r < THREAD_M; r++)
        UNROLL for (int c = 0; c < THREAD_N; c++)
          sums[r][c / 4].at[c % 4] += down[step % 2][r / 4].at[r % 4] * across[step % 2][c / 4].at[c % 4];
    }
  }

  if (SLICES > 1) __syncthreads();
  UNROLL for (int r = 0; r < THREAD_M; r++)
    UNROLL for (int c = 0; c < THREAD_N / 4; c++) {
      const int row = 4 * (y + r / 4 * DOWN) + r % 4, four = x + c * ACROSS;
      if (SLICES == 1) store_four(out, m, n, top + row, left + 4 * four, sums[r][c]);
      else buffers[(slice * TILE_M + row) * B_PITCH + four] = sums[r][c];
    }
  if (SLICES == 1) return;
  __syncthreads();
  for (int i = t; i < TILE_M * B_PITCH; i += THREADS) {
    Four total = {};
    UNROLL for (int s = 0; s < SLICES; s++) {
      const Four part = buffers[s * TILE_M * B_PITCH + i];
      UNROLL for (int j = 0; j < 4; j++) total.at[j] += part.at[j];
    }
    store_four(out, m, n, top + i / B_PITCH, left + i % B_PITCH * 4, total);
  }
}
