// Attention for the tokens of a prompt.
#pragma once
#include "online_softmax.cuh"

// A block a token, a warp a head: queries are turned in place, and keys and values go to the cache.
KERNEL rope_rows(const __grid_constant__ Model m, const Step step, int first_position, float* qkv) {
  constexpr int BIAS = OPS[0].bias;
  const int position = first_position + blockIdx.x;
  for (int head = threadIdx.x / 32; head < HEADS + 2 * NEW_KV_HEADS; head += WARPS) {
    Pair* values = (Pair*)(qkv + blockIdx.x * QKV_DIM + head * HEAD);
    HeadPairs x = {}, bias = {};
    if (BIAS != NONE) load_pairs(vector_of(m, step.layer, BIAS) + head * HEAD, bias);
    UNROLL for (int i = 0; i < PAIRS_A_LANE; i++)
      if (const int at = pair_index(i); at < HEAD / 2)
        x[i] = {values[at].at[0] + bias[i].at[0], values[at].at[1] + bias[i].at[1]};
    if (head < HEADS + KV_HEADS) Rotation(m, step, position, head >= HEADS).apply(x);
    else if (V_NORM) norm_value(x);
    if (head >= HEADS) {
      const HeadCache cache(step, (head - HEADS) % KV_HEADS);
      store_pairs((head < HEADS + KV_HEADS ? cache.keys : cache.values) + cache.row_of(position) * HEAD_ROW, x);
      continue;
    }
    UNROLL for (int i = 0; i < PAIRS_A_LANE; i++)
      if (pair_index(i) < HEAD / 2) values[pair_index(i)] = x[i];
  }
}

#if FLASH
#include "flash_attention.cuh"
#else
// Without tensor cores: for an f32 cache, and for heads that do not suit them. A warp takes a few neighbouring
// tokens of one head, which share each read of the cache. The latest tokens have the most to read, so they go first.
KERNEL __launch_bounds__(THREADS) attend_rows(const __grid_constant__ Model m, const Step step, int first_position,
                                              int tokens, const float* qkv, Cached* mixed) {
  constexpr int SHARERS = TOKENS_A_WARP, CREWS = 32 / CREW;
  const int head = blockIdx.x % HEADS, crew = threadIdx.x % 32 / CREW;
  const int last = tokens - 1 - (blockIdx.x / HEADS * WARPS + threadIdx.x / 32) * SHARERS;
  if (last < 0) return;
  OnlineSoftmax softmaxes[SHARERS];
  Query queries[SHARERS] = {};
  UNROLL for (int q = 0; q < SHARERS; q++) UNROLL for (int i = 0; i < A_LANE; i++)
    if (crew_offset() + i < HEAD) queries[q].at[i] = qkv[max(last - q, 0) * QKV_DIM + head * HEAD + crew_offset() + i];
  const HeadCache cache(step, head / GROUP);
  const int end = first_position + last + 1;
  for (int base = oldest_seen(step, end - min(SHARERS, last + 1)); base < end; base += TILE * CREWS) {
    Tile<CREWS> tile;
    tile.fetch(cache, base + crew, end, [](auto* from) { return *from; });
    absorb(softmaxes, [&](int q) { return queries[q]; }, tile, base + crew, end, 1, step.window);
  }
  UNROLL for (int q = 0; q < SHARERS; q++) {
    softmaxes[q].join_crews();
    const float mass = with_sink(m, step.layer, head, softmaxes[q].mass, softmaxes[q].peak);
    UNROLL for (int i = 0; i < A_LANE; i++)
      if (const int column = head * HEAD + crew_offset() + i; q <= last && crew == 0 && crew_offset() + i < HEAD) {
        const float gate = GATED ? sigmoid(qkv[(last - q) * QKV_DIM + GATE_AT + column]) : 1;
        mixed[(last - q) * round_up(Q_DIM, 32) + column] = softmaxes[q].mix[i] / mass * gate;
      }
  }
}
#endif
