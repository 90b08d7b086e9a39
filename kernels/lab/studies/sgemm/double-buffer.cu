// Every access is 128 bits wide, for which the tile of a is stored transposed. The next tiles are on their
// way to registers while these are multiplied, and go to a second buffer, so one barrier a step is enough.
//
// lab: define WHOLE = m % 128 == 0 and n % 128 == 0 and k % 8 == 0
// lab: block = 256
// lab: grid = ceil(n / 128), ceil(m / 128)
// lab: load = 16, 16
// lab: store = (16, 16, 16) if WHOLE else (4, 16, 16)
#include "tiles.cuh"

extern "C" __global__ void __launch_bounds__(256, 2)
    sgemm(float* out, const float* __restrict__ a, const float* __restrict__ b, int m, int n, int k) {
  __shared__ Four as[2][8][33], bs[2][8][32];  // 33, so that the transposing stores meet in no bank
  const int t = threadIdx.x, x = t % 16, y = t / 16, top = blockIdx.y * 128, left = blockIdx.x * 128;
  Four next_a = load_four(a, m, k, top + t / 2, t % 2 * 4),
       next_b = load_four(b, k, n, t / 32, left + t % 32 * 4);
  Four sums[8][2] = {};
  for (int first = 0, turn = 0; first < k; first += 8, turn ^= 1) {
    UNROLL for (int i = 0; i < 4; i++) as[turn][t % 2 * 4 + i][t / 8].at[t / 2 % 4] = next_a.at[i];
    bs[turn][t / 32][t % 32] = next_b;
    __syncthreads();
    if (first + 8 < k) {
      next_a = load_four(a, m, k, top + t / 2, first + 8 + t % 2 * 4);
      next_b = load_four(b, k, n, first + 8 + t / 32, left + t % 32 * 4);
    }
    UNROLL for (int i = 0; i < 8; i++) {
      const Four down[] = {as[turn][i][y], as[turn][i][y + 16]},
                 across[] = {bs[turn][i][x], bs[turn][i][x + 16]};
      UNROLL for (int r = 0; r < 8; r++)
        UNROLL for (int c = 0; c < 8; c++)
          sums[r][c / 4].at[c % 4] += down[r / 4].at[r % 4] * across[c / 4].at[c % 4];
    }
  }
  UNROLL for (int r = 0; r < 8; r++)
    UNROLL for (int c = 0; c < 2; c++)
      store_four(out, m, n, top + r / 4 * 64 + 4 * y + r % 4, left + 64 * c + 4 * x, sums[r][c]);
}
