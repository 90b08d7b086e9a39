// Generated for the shape, with every tile size a parameter for the auto-tuner. Tiles go straight to shared
// memory, STAGES - 1 steps ahead, which leaves the registers for the sums. A small product has too few tiles
// to fill the GPU, so it gets small ones, and SLICES groups of threads share the depth of each.
//
// lab: define M = m
// lab: define N = n
// lab: define K = k
// lab: define LOAD = m * n // multiprocessors
// lab: define TILE_M = 128 if LOAD > 12288 else 64 if LOAD > 3072 else 32 if LOAD > 768 else 16
// lab: define TILE_N = 128 if LOAD > 3072 else 64 if LOAD > 768 else 32
// lab: define TILE_K = 16 if LOAD > 3072 else 32 if LOAD > 768 else 64
// lab: define THREAD_M = 8 if LOAD > 768 else 4
// lab: define THREAD_N = 8 if LOAD > 3072 else 4
// lab: define SLICES = 1 if LOAD > 12288 else 2 if LOAD > 3072 else 4
// lab: define STAGES = 3 if LOAD > 12288 else 4
// lab: tune TILE_M = 16, 32, 64, 128, 256
// lab: tune TILE_N = 32, 64, 128, 256
// lab: tune TILE_K = 8, 16, 32, 64
// lab: tune THREAD_M = 4, 8, 16
// lab: tune THREAD_N = 4, 8
// lab: tune SLICES = 1, 2, 4, 8
// lab: tune STAGES = 2, 3, 4
// lab: define THREADS = TILE_M // THREAD_M * (TILE_N // THREAD_N) * SLICES
// lab: define SHARED = 4 * max(STAGES * TILE_K * (TILE_M + 4 + TILE_N), (SLICES > 1) * SLICES * TILE_M * TILE_N)
// lab: define WHOLE = m % TILE_M == 0 and n % TILE_N == 0 and k % TILE_K == 0
// lab: require = TILE_M % (4 * THREAD_M) == 0 and TILE_N % (8 * THREAD_N) == 0 and TILE_K >= 2 * SLICES
// lab: require = max(64, TILE_N // 4) <= THREADS <= min(512, TILE_K * TILE_N // 4)
// lab: require = SHARED <= shared_limit and THREADS * THREAD_M * THREAD_N <= 32768
// lab: block = THREADS
// lab: shared = SHARED
// lab: grid = ceil(n / TILE_N), ceil(m / TILE_M)
// lab: load = 16, 16
// lab: store = (16, 16, 8) if WHOLE else (4, 16, 8)
#include "tiles.cuh"

using One = Floats<1>;
constexpr int DOWN = TILE_M / THREAD_M, ACROSS = TILE_N / THREAD_N, DEPTH = TILE_K / SLICES;  // of one slice
constexpr int A_PITCH = TILE_M / 4 + 1, B_PITCH = TILE_N / 4, STAGE = TILE_K * (A_PITCH + B_PITCH);
constexpr int A_ROWS = THREADS / 8 < TILE_M ? THREADS / 8 : TILE_M, A_DEPTH = THREADS / A_ROWS;  // a pass
constexpr int B_DEPTH = THREADS / B_PITCH;
constexpr int BLOCKS = SLICES == 1 && THREAD_M * THREAD_N <= 64 ? 512 / THREADS : 1;  // on a multiprocessor

extern __shared__ Four stages[];

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) sgemm(float* out, const float* a, const float* b) {
  const int t = threadIdx.x, top = blockIdx.y * TILE_M, left = blockIdx.x * TILE_N;
  __builtin_assume(0 <= t && t < THREADS);

  // The tile of a is transposed on its way in: 8 lanes read one sector, and write to 8 different banks.
  const int a_row = t / 8 % A_ROWS, a_depth = t / (8 * A_ROWS) * 8 + t % 8, b_depth = t / B_PITCH;
  const int b_column = left + t % B_PITCH * 4;
  a += (size_t)(top + a_row) * K + a_depth, b += (size_t)b_depth * N + b_column;
  auto fetch = [&](int first, Four* stage) {
    if (first >= K) return;
    UNROLL for (int row = 0; row < TILE_M; row += A_ROWS)
      UNROLL for (int depth = 0; depth < TILE_K; depth += A_DEPTH) {
        One* to = (One*)stage + (a_depth * 4 * A_PITCH + a_row) + (depth * 4 * A_PITCH + row);
        if (A_DEPTH > TILE_K && a_depth >= TILE_K) continue;
        if (WHOLE || (top + a_row + row < M && first + a_depth + depth < K))
          copy_async(to, (const One*)a + (size_t)row * K + depth);
        else *to = {};
      }
    UNROLL for (int depth = 0; depth < TILE_K; depth += B_DEPTH) {
      Four* to = stage + t + (TILE_K * A_PITCH + depth * B_PITCH);
      const int deep = first + b_depth + depth;
      if (WHOLE || (N % 4 == 0 && deep < K && b_column < N))
        copy_async(to, (const Four*)(b + (size_t)depth * N));
      else
        UNROLL for (int i = 0; i < 4; i++)
          to->at[i] = deep < K && b_column + i < N ? b[(size_t)depth * N + i] : 0;
    }
    a += TILE_K, b += (size_t)TILE_K * N;
  };

  // A warp is 4 threads down and 8 across, zigzagging so that neighbouring lanes share what they read.
  const int slice = t / (DOWN * ACROSS), warp = t % (DOWN * ACROSS) / 32, lane = t % 32;
  const int y = warp / (ACROSS / 8) * 4 + lane / 16 * 2 + lane % 2,
            x = warp % (ACROSS / 8) * 8 + lane / 2 % 8;
  Four down[2][THREAD_M / 4], across[2][THREAD_N / 4], sums[THREAD_M][THREAD_N / 4] = {};
  const Four *as = stages + slice * DEPTH * A_PITCH + y,
             *bs = stages + TILE_K * A_PITCH + slice * DEPTH * B_PITCH + x;
  auto read = [&](int stage, int step) {
    UNROLL for (int r = 0; r < THREAD_M / 4; r++) down[step % 2][r] = (as + stage)[step * A_PITCH + r * DOWN];
    UNROLL for (int c = 0; c < THREAD_N / 4; c++)
      across[step % 2][c] = (bs + stage)[step * B_PITCH + c * ACROSS];
  };

  UNROLL for (int ahead = 0; ahead < STAGES - 1; ahead++) {
    fetch(ahead * TILE_K, stages + ahead * STAGE);
    await_copies<STAGES - 2>();
  }
  __syncthreads();
  read(0, 0);
#pragma unroll 1
  for (int first = 0, now = 0, spent = (STAGES - 1) * STAGE; first < K; first += TILE_K) {
    fetch(first + (STAGES - 1) * TILE_K, stages + spent);
    UNROLL for (int step = 0; step < DEPTH; step++) {
      if (step == DEPTH - 1) {
        await_copies<STAGES - 2>();
        __syncthreads();
        spent = now, now = now == (STAGES - 1) * STAGE ? 0 : now + STAGE;
      }
      read(now, (step + 1) % DEPTH);  // the next step's values, during this step's arithmetic
      UNROLL for (int r = 0; r < THREAD_M; r++)
        UNROLL for (int c = 0; c < THREAD_N; c++)
          sums[r][c / 4].at[c % 4] += down[step % 2][r / 4].at[r % 4] * across[step % 2][c / 4].at[c % 4];
    }
  }

  if (SLICES > 1) __syncthreads();
  UNROLL for (int r = 0; r < THREAD_M; r++)
    UNROLL for (int c = 0; c < THREAD_N / 4; c++) {
      const int row = 4 * (y + r / 4 * DOWN) + r % 4, four = x + c * ACROSS;
      if (SLICES == 1) store_four(out, M, N, top + row, left + 4 * four, sums[r][c]);
      else stages[(slice * TILE_M + row) * B_PITCH + four] = sums[r][c];
    }
  if (SLICES > 1) {
    __syncthreads();
    for (int i = t; i < TILE_M * B_PITCH; i += THREADS) {
      Four total = {};
      UNROLL for (int s = 0; s < SLICES; s++) {
        const Four part = stages[s * TILE_M * B_PITCH + i];
        UNROLL for (int j = 0; j < 4; j++) total.at[j] += part.at[j];
      }
      store_four(out, M, N, top + i / B_PITCH, left + i % B_PITCH * 4, total);
    }
  }
}
