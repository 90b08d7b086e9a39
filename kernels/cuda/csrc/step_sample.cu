// Samples a token after each row of a multi-token step, as sample.cuh does for one.
//
// Buckets for every bin of 64 rows would take hundreds of megabytes. So once a row's bin is known, its block reads
// that row's odds again to list the bin's tokens.
#include "nucleus.cuh"
#include "rows.cuh"

constexpr int ODDS_ROW = round_up(VOCAB, 4), SLICE = divide_up(VOCAB, VOCAB_SLICES);

// In the first two kernels, a block takes one slice of a row.
struct Slice {
  int row = blockIdx.x / VOCAB_SLICES, first = blockIdx.x % VOCAB_SLICES * SLICE + threadIdx.x;
  int end = min(first - (int)threadIdx.x + SLICE, VOCAB);
};

ROW_KERNEL(best_of_slices, const float* logits, Best* bests) {
  constexpr int AT_ONCE = 16;
  const float NO_LOGIT = __int_as_float(0xff800000);  // minus infinity
  const Batch batch = *m.batch;
  const Slice slice;
  await_inputs(m, args);
  if (slice.row >= batch.count) return;
  const float coldness = coldness_of(batch.temperature);
  Best best = no_best();
  NO_UNROLL for (int first = slice.first; first < slice.end; first += AT_ONCE * THREADS) {
    float own[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; i++)
      own[i] = first + i * THREADS < slice.end ? logits[slice.row * VOCAB + first + i * THREADS] : NO_LOGIT;
    Best some = no_best();  // The maximum comes first, so that the exponentials need not wait for each other.
    UNROLL for (int i = 0; i < AT_ONCE; i++)
      if (own[i] > some.logit) some.logit = own[i], some.token = first + i * THREADS;
    UNROLL for (float logit : own) some.odds += __expf((logit - some.logit) * coldness);
    best = merge(best, some, coldness);
  }
  best = block_best(best, coldness, shared_as<SampleShared>().bests);
  if (threadIdx.x == 0) bests[blockIdx.x] = best;
}

ROW_KERNEL(weigh_slices, const float* logits, const Best* bests, float* odds, u64* histograms) {
  const Batch batch = *m.batch;
  const Slice slice;
  await_inputs(m, args);
  if (slice.row >= batch.count || batch.temperature == 0) return;
  const float top = best_of(bests + slice.row * VOCAB_SLICES, VOCAB_SLICES, batch.temperature).logit;
  _Pragma("unroll 4") for (int token = slice.first; token < slice.end; token += THREADS) {
    const float own = odds[slice.row * ODDS_ROW + token] = odds_of(__ldcg(logits + slice.row * VOCAB + token), top, batch.temperature);
    if (mass_of(own)) atomicAdd(histograms + slice.row * BINS + place_of(bin_of(own, token, is_nucleus(batch.top_p))), mass_of(own));
  }
}

// The whole block lists the tokens of one bin.
struct BinMembers {
  u32 *tokens, count;

  INLINE BinMembers(const float* odds, u32 bin, bool nucleus, u32* room) : tokens(room) {
    constexpr int AT_ONCE = 8, QUADS = ODDS_ROW / 4;
    __shared__ u32 listed;
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();
    NO_UNROLL for (int first = threadIdx.x; first < QUADS; first += AT_ONCE * THREADS) {
      Quad own[AT_ONCE] = {};
      UNROLL for (int i = 0; i < AT_ONCE; i++)
        if (first + i * THREADS < QUADS) own[i] = ((const Quad*)odds)[first + i * THREADS];
      UNROLL for (int i = 0; i < 4 * AT_ONCE; i++) {
        const u32 token = (first + i / 4 * THREADS) * 4 + i % 4;
        const float its_odds = own[i / 4].at[i % 4];
        if (bin_of(its_odds, token, nucleus) == bin && mass_of(its_odds)) tokens[atomicAdd(&listed, 1)] = token;
      }
    }
    __syncthreads();
    count = listed;
  }
  INLINE u32 operator[](u32 i) const { return tokens[i]; }
};

// A block a row. `log` gets the time at which the last block ended, and then each row's token.
ROW_KERNEL(pick_rows, const Best* bests, const float* odds, u64* histograms, u32* members, u64* log) {
  const Batch batch = *m.batch;
  const int row = blockIdx.x;
  const double draw = m.rows[row].draw;
  await_inputs(m, args);
  if (row >= batch.count) return;
  const Best best = best_of(bests + row * VOCAB_SLICES, VOCAB_SLICES, batch.temperature);
  odds += row * ODDS_ROW;
  auto list = [&](u32 bin) { return BinMembers(odds, bin, is_nucleus(batch.top_p), members + row * ODDS_ROW); };
  const int drawn = batch.temperature ? draw_token(histograms + row * BINS, odds, batch.top_p, draw, list) : NONE;
  if (threadIdx.x > 0) return;
  log[1 + row] = drawn == NONE ? logged(best.token, 1 / best.odds) : logged(drawn, odds[drawn] / best.odds);
  atomicMax(log, now_ns());
}

SHARED_BYTES(sampling, sizeof(SampleShared))
