// The argmax of the logits and the softmax's denominator in one reduction.
#pragma once
#include "model.cuh"

INLINE Best no_best() { return {-3e38f, 0, 0}; }

// Ties go to the lower id, and a NaN never wins.
INLINE bool beats(float logit, int token, const Best& other) {
  return logit > other.logit || (logit == other.logit && token < other.token);
}

INLINE Best merge(Best a, Best b, float coldness) {
  bool second = beats(b.logit, b.token, a);
  Best winner = second ? b : a, loser = second ? a : b;
  winner.odds += loser.odds * __expf((loser.logit - winner.logit) * coldness);
  return winner;
}

template <int LANES>
INLINE Best lane_best(Best mine, float coldness) {
  Best top = mine;
  UNROLL for (int step = 1; step < LANES; step *= 2) {
    float logit = __shfl_xor_sync(ALL_LANES, top.logit, step);
    int token = __shfl_xor_sync(ALL_LANES, top.token, step);
    if (beats(logit, token, top)) top.logit = logit, top.token = token;
  }
  top.odds = lane_sum<LANES>(mine.odds * __expf((mine.logit - top.logit) * coldness));
  return top;
}

// The best of what every thread of the block holds. `coldness` is one over the temperature.
INLINE Best block_best(Best mine, float coldness, Best (&by_warp)[WARPS]) {
  mine = lane_best<32>(mine, coldness);
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = mine;
  __syncthreads();
  return lane_best<WARPS>(by_warp[threadIdx.x % WARPS], coldness);
}

INLINE float coldness_of(float temperature) { return temperature ? 1 / temperature : 1; }
