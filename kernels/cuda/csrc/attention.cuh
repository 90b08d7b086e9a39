// Attention for the token being decoded, with RoPE and the write to the cache.
//
// While the context is short, latency is all that counts, and a block takes a head. Later the cache is split
// among the blocks, heads that share keys share one read of them, and the last block to finish merges.
#pragma once
#include "sync.cuh"
#include "online_softmax.cuh"

constexpr int SHORT_CONTEXT = 256, SHORTEST_SPLIT = 128;
constexpr int MOST_SHARERS = A_LANE > 8 ? 2 - GROUP % 2 : GROUP % 4 == 0 ? 4 : GROUP % 3 == 0 ? 3 : GROUP % 2 == 0 ? 2 : 1;

struct AttendShared {
  alignas(16) float queries[MOST_SHARERS][HEAD_ROW];
  alignas(16) Cached newest[2][HEAD_ROW];  // this token's key and value
  Partial by_warp[WARPS][MOST_SHARERS];
  bool merges;
};

// SHARERS query heads from `head` on, over one of `splits` parts of the cache.
template <int SHARERS>
INLINE void attend_part(const Model& m, Pass& pass, const Step& step, int head, int split, int splits) {
  constexpr int CREWS = THREADS / CREW;
  AttendShared& shared = shared_as<AttendShared>();
  const int warp = threadIdx.x / 32, crew = threadIdx.x / CREW, kv_head = head / GROUP;
  const int layer = step.layer, position = pass.position, oldest = oldest_seen(step, position), seen = position + 1 - oldest;
  const int start = oldest + split * seen / splits, end = oldest + (split + 1) * seen / splits;
  const int cached_end = min(end, position);
  const HeadCache cache(step, kv_head);
  auto fresh = [](auto* from) { return load_fresh(from); };

  Tile<CREWS> tile;
  tile.fetch(cache, start + crew, cached_end, fresh);
  const int second_row = cache.row_of(start + TILE * CREWS), later_rows = min(cached_end - start - TILE * CREWS, 512);
  const int later_bytes = (WINDOWED ? min(later_rows, cache.rows - second_row) : later_rows) * HEAD_ROW * (int)sizeof(Cached);
  const u64 second_tile = (u64)second_row * HEAD_ROW;
  prefetch<BULK>(cache.keys + second_tile, later_bytes), prefetch<BULK>(cache.values + second_tile, later_bytes);
  const int role = warp - SHARERS;  // below 0: a query; 0: the key; 1: the value
  const Rotation rotation(m, step, position, role == 0);
  await_previous();

  const float* projected = mailbox(m, OPS[MIX].input);
  Cached* newest = (role ? cache.values : cache.keys) + (u64)cache.row_of(position) * HEAD_ROW;
  if (SHARES_KV && role >= 0) {  // An earlier layer has just written them.
    if (role < 2 && in_head()) (Slice&)shared.newest[role][crew_offset()] = load_fresh((const Slice*)(newest + crew_offset()));
  } else if (role < 2) {
    const int offset = role < 0 ? (head + warp) * HEAD : Q_DIM + role * KV_DIM + kv_head * HEAD;
    HeadPairs x;
    receive<HEAD>(m, pass, projected + offset, pass.tag(m, layer), threadIdx.x % 32, 32, x);
    if (role < 1) rotation.apply(x);
    else if (V_NORM) norm_value(x);
    if (role < 0) store_pairs(shared.queries[warp], x);
    else store_pairs(shared.newest[role], x);
    if (role >= 0 && end > position && head % GROUP == 0) store_pairs(newest, x);
  }
  __syncthreads();
  if (head == 0 && split == 0) stamp(m, step.stamp);

  OnlineSoftmax softmaxes[SHARERS];
  auto ask = [&](int q) { return in_head() ? (const Query&)shared.queries[q][crew_offset()] : Query{}; };
  NO_UNROLL for (int base = start;;) {
    UNROLL for (int i = 0; i < TILE; i++)
      if (base + crew + i * CREWS == position && in_head()) {
        tile.keys[i] = (const Slice&)shared.newest[0][crew_offset()];
        tile.values[i] = (const Slice&)shared.newest[1][crew_offset()];
      }
    absorb(softmaxes, ask, tile, base + crew, end, 0);
    if ((base += TILE * CREWS) >= end) break;
    tile.fetch(cache, base + crew, cached_end, fresh);
  }
  UNROLL for (int q = 0; q < SHARERS; q++) {
    softmaxes[q].join_crews();
    Partial& part = shared.by_warp[warp][q];
    if (threadIdx.x % 32 < HEAD_ROW / A_LANE)
      UNROLL for (int i = 0; i < A_LANE; i++) part.mix[crew_offset() + i] = softmaxes[q].mix[i];
    if (threadIdx.x % 32 == 0) part.peak = softmaxes[q].peak, part.mass = softmaxes[q].mass;
  }
  __syncthreads();

  auto finish = [&](int i, const auto& all) {
    const float gate = GATED ? sigmoid(load_fresh(projected + GATE_AT + head * HEAD + i)) : 1;
    const float mixed = __fdividef(all.mix, with_sink(m, layer, head + i / HEAD, all.mass, all.peak));
    publish(mailbox(m, OPS[MIX].output) + head * HEAD + i, mixed * gate, pass.tag(m, layer));
  };
  Partial* by_split = m.partials + head * splits;  // [head][split]
  for (int i = threadIdx.x; i < SHARERS * HEAD; i += THREADS) {
    const Merged<WARPS> mine(&shared.by_warp[0][i / HEAD], WARPS, MOST_SHARERS, i % HEAD, [](auto* from) { return *from; });
    if (splits == 1) {
      finish(i, mine);
      continue;
    }
    Partial& part = by_split[i / HEAD * splits + split];
    part.mix[i % HEAD] = mine.mix;
    if (i % HEAD == 0) part.peak = mine.peak, part.mass = mine.mass;
  }
  if (splits == 1) return;

  __syncthreads();
  if (threadIdx.x == 0) {
    u32 earlier;  // It releases this block's partials, and acquires the others'.
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(m.merges + head), "r"(splits - 1) : "memory");
    shared.merges = earlier == splits - 1;
  }
  __syncthreads();
  for (int i = threadIdx.x; shared.merges && i < SHARERS * HEAD; i += THREADS) {
    const Merged<16> all(by_split + i / HEAD * splits, splits, 1, i % HEAD, [](auto* from) { return __ldcg(from); });
    finish(i, all);
  }
}

INLINE void attend(const Model& m, Pass& pass, const Step& step) {
  constexpr int BUNDLES = HEADS / MOST_SHARERS;
  const int cached = pass.position - oldest_seen(step, pass.position);
  if (cached < SHORT_CONTEXT) {
    NO_UNROLL for (int head = blockIdx.x; head < HEADS; head += ATTEND_GRID) attend_part<1>(m, pass, step, head, 0, 1);
    return;
  }
  const int splits = min(cached / SHORTEST_SPLIT, most(1, ATTEND_GRID / BUNDLES));
  NO_UNROLL for (int part = blockIdx.x; part < BUNDLES * splits; part += ATTEND_GRID)
    attend_part<MOST_SHARERS>(m, pass, step, part % BUNDLES * MOST_SHARERS, part / BUNDLES, splits);
}
