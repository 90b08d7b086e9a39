// A matmul for a few tokens, such as a short turn of a chat. Like decoding it is bound by reading the weights,
// so they are dequantised in registers and go straight to the tensor cores, never through an f16 copy.
//
// A block takes 16 rows, and its warps share out their columns. As in the grouped GEMM, each lane keeps to the
// chunk of weights that it loaded, and reads the tokens' inputs for those same columns.
#pragma once
#include "model.cuh"

// y (token, `width`) = scale * x @ matrix', plus y itself if it `adds`. It is f16 if `narrow`, and else f32.
template <class Format, int COLUMNS>
INLINE void multiply_few(const char* matrix, int rows, int tokens, const Half* x, void* y, int width, float scale, int adds,
                         int narrow) {
  using Layout = Row<Format, COLUMNS>;
  constexpr int OCTETS = FEW_TOKENS / 8, QUADS = Format::WIDTH / 4, AT_ONCE = 2, STRIDE = 4 * WARPS;
  using Piece = Pack<u32, 2 * least(QUADS, 2)>;  // one load of a token's inputs
  __shared__ float by_warp[WARPS][FEW_TOKENS][16 + 4];
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;

  float sums[OCTETS][4] = {};
  NO_UNROLL for (int first = 4 * warp; first < Layout::CHUNKS; first += AT_ONCE * STRIDE) {
    typename Format::Chunk weights[AT_ONCE][2] = {};
    UNROLL for (int step = 0; step < AT_ONCE; step++) UNROLL for (int h = 0; h < 2; h++)
      if (const int chunk = first + step * STRIDE + t, row = 16 * blockIdx.x + 8 * h + g; chunk < Layout::CHUNKS && row < rows)
        weights[step][h] = Format::template load<Layout::CHUNKS, CACHED>(matrix + (u64)row * Layout::BYTES, chunk);
    UNROLL for (int step = 0; step < AT_ONCE; step++) {
      if (first + step * STRIDE >= Layout::CHUNKS) break;
      const int chunk = min(first + step * STRIDE + t, Layout::CHUNKS - 1);  // Past the end, the weights are zeros.
      u32 left[QUADS][4];
      UNROLL for (int quad = 0; quad < QUADS; quad++) {
        const uint2 upper = Format::as_halves(weights[step][0], quad), lower = Format::as_halves(weights[step][1], quad);
        left[quad][0] = upper.x, left[quad][1] = lower.x, left[quad][2] = upper.y, left[quad][3] = lower.y;
      }
      UNROLL for (int octet = 0; octet < OCTETS; octet++) {
        if (8 * octet >= tokens) break;
        const Piece* pieces = (const Piece*)(x + min(8 * octet + g, tokens - 1) * Layout::PADDED + chunk * Format::WIDTH);
        UNROLL for (int quad = 0; quad < QUADS; quad += 2) {
          const Piece piece = pieces[quad / 2];
          UNROLL for (int i = 0; i < least(QUADS, 2); i++) mma(sums[octet], left[quad + i], piece.at[2 * i], piece.at[2 * i + 1]);
        }
      }
    }
  }

  UNROLL for (int octet = 0; octet < OCTETS; octet++) UNROLL for (int i = 0; i < 4; i++)
    by_warp[warp][8 * octet + 2 * t + i % 2][i / 2 * 8 + g] = sums[octet][i];
  __syncthreads();
  for (int at = threadIdx.x; at < 16 * tokens; at += THREADS) {
    const int token = at / 16, row = 16 * blockIdx.x + at % 16;
    float sum = 0;
    UNROLL for (const auto& theirs : by_warp) sum += theirs[token][at % 16];
    if (row >= rows) continue;
    if (narrow) ((Half*)y)[token * width + row] = sum * scale;
    else ((float*)y)[token * width + row] = sum * scale + (adds ? ((float*)y)[token * width + row] : 0);
  }
}
