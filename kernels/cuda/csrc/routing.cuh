// The router's choice of experts, made by one warp. That takes less time than a launch, so in decoding every
// block that needs the choice makes it again, and no kernel is spent on it.
#pragma once
#include "model.cuh"

struct Routes {
  int experts[USED];  // best first
  float weights[USED];
};

INLINE u32 warp_max(u32 x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(ALL_LANES, x);
#else
  UNROLL for (int step = 1; step < 32; step *= 2) x = max(x, __shfl_xor_sync(ALL_LANES, x, step));
  return x;
#endif
}

// An integer that sorts as `x` does. It is never 0, so even among NaNs the choice is of experts that exist.
INLINE u32 sortable(float x) {
  const u32 bits = __float_as_uint(x);
  return max(bits >> 31 ? ~bits : bits | 1u << 31, 1u);
}

// `logit(expert)` reads the router's output. Lane i gets the expert and weight of place i, below USED.
template <class Logit>
INLINE void choose_experts(const Model& m, int layer, Logit logit, int& expert, float& weight) {
  constexpr int A_LANE = divide_up(EXPERTS, 32);
  const int lane = threadIdx.x % 32;
  float logits[A_LANE], top = -3e38f, total = 0;
  u32 keys[A_LANE];
  UNROLL for (int i = 0; i < A_LANE; i++) logits[i] = lane + 32 * i < EXPERTS ? logit(lane + 32 * i) : -3e38f;
  UNROLL for (int i = 0; i < A_LANE; i++) {
    float merit = logits[i];
    if (CHOICE_BIAS_AT != NONE)
      merit = (SIGMOID_SCORES ? sigmoid(merit) : merit) + load_constant(vector_of(m, layer, CHOICE_BIAS_AT) + lane + 32 * i);
    keys[i] = lane + 32 * i < EXPERTS ? sortable(merit) : 0;
  }

  expert = 0;
  UNROLL for (int place = 0; place < USED; place++) {  // Ties go to the lower number.
    u32 best = keys[0], number = lane;
    UNROLL for (int i = 1; i < A_LANE; i++)
      if (keys[i] > best) best = keys[i], number = lane + 32 * i;
    const u32 winner = ~warp_max(best == warp_max(best) ? ~number : 0);
    UNROLL for (int i = 0; i < A_LANE; i++)
      if (winner == lane + 32 * i) keys[i] = 0;
    if (lane == place) expert = winner;
  }

  float own = 0;
  UNROLL for (int i = 0; i < A_LANE; i++) {
    const float theirs = __shfl_sync(ALL_LANES, logits[i], expert % 32);
    if (expert / 32 == i) own = theirs;
  }
  top = __shfl_sync(ALL_LANES, own, 0);
  weight = lane >= USED ? 0 : SIGMOID_SCORES ? sigmoid(own) : __expf(own - top);
  if constexpr (RENORMALISE) {
    weight /= lane_sum<1 << log2_up(USED)>(weight) + (SIGMOID_SCORES ? 1e-6f : 0);
  } else if constexpr (!SIGMOID_SCORES) {
    UNROLL for (float each : logits) total += __expf(each - top);
    weight /= lane_sum(total);
  }
  weight *= ROUTED_SCALE * (EXPERT_SCALES_AT == NONE ? 1 : load_constant(vector_of(m, layer, EXPERT_SCALES_AT) + expert));
}

// The same for the token being decoded, into shared memory. The block's first warp does it.
INLINE void route(const Model& m, int layer, const float* scores, Routes& routes) {
  if (threadIdx.x >= 32) return;
  int expert;
  float weight;
  choose_experts(m, layer, [&](int number) { return load_fresh(scores + number); }, expert, weight);
  if (threadIdx.x < USED) routes.experts[threadIdx.x] = expert, routes.weights[threadIdx.x] = weight;
}
