// The parts of attention that decode and prefill share: RoPE, and an online softmax, which runs over the cache
// without ever storing the scores.
#pragma once
#include "model.cuh"

constexpr int QKV_OP = OPS[ATTEND].input, QK_GAINS = OPS[ATTEND].gains;
constexpr bool HAS_QK_NORM = QK_GAINS != NONE;

// One head of a query, key or value, spread over a warp a pair at a time.
constexpr int PAIRS_A_LANE = divide_up(HEAD_ROW / 2, 32);
using Pair = Pack<float, 2>;
using HeadPairs = Pair[PAIRS_A_LANE];

INLINE int pair_index(int i) { return threadIdx.x % 32 + 32 * i; }

INLINE void load_pairs(const void* from, HeadPairs& pairs) {
  UNROLL for (int i = 0; i < PAIRS_A_LANE; i++)
    pairs[i] = pair_index(i) < HEAD / 2 ? load_constant((const Pair*)from + pair_index(i)) : Pair{};
}

template <class T>
INLINE void store_pairs(T* to, const HeadPairs& pairs) {
  UNROLL for (int i = 0; i < PAIRS_A_LANE; i++)
    if (pair_index(i) < HEAD_ROW / 2) ((Pack<T, 2>*)to)[pair_index(i)] = {pairs[i].at[0], pairs[i].at[1]};
}

// What turns a query or key head: loaded apart from its use, so that decoding can load it before its wait.
struct Rotation {
  HeadPairs turns, gains;

  INLINE Rotation(const Model& m, int layer, int position, bool is_key) {
    load_pairs(m.rope + (u64)position * (HEAD / 2), turns);
    if (HAS_QK_NORM) load_pairs(vector_of(m, layer, QK_GAINS) + is_key * round_up(HEAD, 32), gains);
  }

  INLINE void apply(HeadPairs& x) const {
    float squares = 0;
    UNROLL for (int i = 0; i < PAIRS_A_LANE; i++) squares += x[i].at[0] * x[i].at[0] + x[i].at[1] * x[i].at[1];
    const float scale = HAS_QK_NORM ? rsqrtf(lane_sum(squares) * (1.f / HEAD) + NORM_EPS) : 1;
    UNROLL for (int i = 0; i < PAIRS_A_LANE; i++) {
      float a = x[i].at[0], b = x[i].at[1], cosine = turns[i].at[0], sine = turns[i].at[1];
      if (HAS_QK_NORM) a *= scale * gains[i].at[0], b *= scale * gains[i].at[1];
      x[i] = {a * cosine - b * sine, a * sine + b * cosine};
    }
  }
};

// A crew of lanes takes one position, eight values a lane. A tile is the positions loaded at once.
constexpr int CREW = 1 << log2_up(HEAD_ROW / 8), TILE = sizeof(Cached) == 2 ? 4 : 2;
using Eight = Pack<u32, 2 * sizeof(Cached)>;

INLINE int crew_offset() { return threadIdx.x % CREW * 8; }
INLINE bool in_head() { return crew_offset() < HEAD_ROW; }

INLINE void widen(const Eight& from, float (&to)[8]) {
  UNROLL for (int i = 0; i < 8; i++)
    if constexpr (sizeof(Cached) == 4) to[i] = __uint_as_float(from.at[i]);
    else to[i] = i % 2 ? halves(from.at[i / 2]).y : halves(from.at[i / 2]).x;
}

// Positions first, first + STRIDE, and so on.
template <int STRIDE>
struct Tile {
  Eight keys[TILE], values[TILE];

  template <class Load>
  INLINE void fetch(const Model& m, u64 head_start, int first, int end, Load load) {
    UNROLL for (int i = 0; i < TILE; i++) {
      const u64 at = head_start + (u64)(first + i * STRIDE) * HEAD_ROW + crew_offset();
      keys[i] = values[i] = {};
      if (in_head() && first + i * STRIDE < end)
        keys[i] = load((const Eight*)(m.keys + at)), values[i] = load((const Eight*)(m.values + at));
    }
  }
};

// One query's attention so far: the highest score, and the weights and values summed relative to it.
struct OnlineSoftmax {
  float mix[8] = {}, peak = -1e30f, mass = 0;

  INLINE void fade_to(float higher) {
    const float fade = __expf(peak - higher);
    peak = higher, mass *= fade;
    UNROLL for (int i = 0; i < 8; i++) mix[i] *= fade;
  }

  // Gives every crew of the warp the sum over all of them.
  INLINE void join_crews() {
    float top = peak;
    UNROLL for (int step = CREW; step < 32; step *= 2) top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, step));
    fade_to(top);
    UNROLL for (int step = CREW; step < 32; step *= 2) {
      mass += __shfl_xor_sync(ALL_LANES, mass, step);
      UNROLL for (int i = 0; i < 8; i++) mix[i] += __shfl_xor_sync(ALL_LANES, mix[i], step);
    }
  }
};

using Query = Pack<float, 8>;  // a lane's part of one

// N queries take in a tile. Query q sees the positions before `end - q * lag`.
template <int N, int STRIDE, class Ask>
INLINE void absorb(OnlineSoftmax (&softmaxes)[N], Ask ask, const Tile<STRIDE>& tile, int first, int end, int lag) {
  float scores[N][TILE] = {}, wide[8];
  UNROLL for (int q = 0; q < N; q++) {
    const Query query = ask(q);
    UNROLL for (int p = 0; p < TILE; p++) {
      widen(tile.keys[p], wide);
      UNROLL for (int i = 0; i < 8; i++) scores[q][p] += query.at[i] * wide[i];
    }
  }
  UNROLL for (int step = 1; step < CREW; step *= 2) UNROLL for (int q = 0; q < N; q++)
    UNROLL for (int p = 0; p < TILE; p++) scores[q][p] += __shfl_xor_sync(ALL_LANES, scores[q][p], step);
  UNROLL for (int q = 0; q < N; q++) {
    float top = softmaxes[q].peak;
    UNROLL for (int p = 0; p < TILE; p++) {
      scores[q][p] = first + p * STRIDE < end - q * lag ? scores[q][p] * rsqrtf(HEAD) : -2e30f;
      top = fmaxf(top, scores[q][p]);
    }
    softmaxes[q].fade_to(top);
  }
  UNROLL for (int p = 0; p < TILE; p++) {
    widen(tile.values[p], wide);
    UNROLL for (int q = 0; q < N; q++) {
      const float weight = __expf(scores[q][p] - softmaxes[q].peak);
      softmaxes[q].mass += weight;
      UNROLL for (int i = 0; i < 8; i++) softmaxes[q].mix[i] += weight * wide[i];
    }
  }
}
