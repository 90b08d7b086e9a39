// llama2.c's sampling, without its sort.
//
// Top-p asks the same thing twice: with the tokens in order of falling odds, at which one does the running
// sum pass a target? A histogram of the odds by the leading digit of a sort key finds the bin that holds the
// answer. Each bin has a bucket that lists its tokens, and further digits narrow those down. Without top-p the
// key is the token's id. Odds are summed as integers, so the order in which atomics land changes nothing.
#pragma once
#include "argmax.cuh"
#include "sync.cuh"

constexpr int KEY_BITS = 48, ID_BITS = 20, BINS = 1 << BIN_BITS, BINS_A_THREAD = BINS / THREADS;
static_assert(VOCAB <= 1 << ID_BITS);

struct SampleShared {
  Best bests[WARPS];
  u64 masses[256], by_warp[WARPS], before, through;
  u32 counts[256], tokens[256], digit;
};

INLINE u64 mass_of(float odds) { return __float2ull_rn(odds * 0x1p32f); }

// Neighbouring pairs of bins lie in different lines of L2, so that the busy ones do not queue for a few.
INLINE u32 place_of(u32 bin) { return bin / 2 % 256 * 16 + bin / 512 * 2 + bin % 2; }

// After the bins' buckets comes one more, for every token whose own is full.
constexpr int OVERFLOW_BUCKET = BINS;

INLINE u64 sort_key(float odds, u32 token, bool nucleus) {
  if (!nucleus) return (u64)token << KEY_BITS - log2_up(VOCAB);
  // Positive floats are ordered as their bits are. The 32 octaves below 1 are all that have any mass.
  return (u64)min(__float_as_uint(1.f) - __float_as_uint(odds), (1u << KEY_BITS - ID_BITS) - 1) << ID_BITS | token;
}

INLINE bool is_nucleus(float top_p) { return top_p > 0 && top_p < 1; }

INLINE Best best_of_all(const Model& m, float temperature) {
  Best best = no_best();
  for (int block = threadIdx.x; block < GRID; block += THREADS)
    if (const Best found = load_fresh(m.bests + block); found.odds != 0)  // a block with no rows writes nothing
      best = merge(best, found, coldness_of(temperature));
  return block_best(best, coldness_of(temperature), shared_as<SampleShared>().bests);
}

// Every block: the odds of each token against the best, and the histogram of the leading digit.
INLINE void weigh(const Model& m) {
  const float temperature = load_fresh(&m.control->temperature);
  const bool nucleus = is_nucleus(load_fresh(&m.control->top_p));
  await_previous();
  stamp(m, m.stamp_count);
  const float top = best_of_all(m, temperature).logit;
  for (int token = blockIdx.x * THREADS + threadIdx.x; token < VOCAB; token += GRID * THREADS) {
    const float odds = __saturatef(expf((load_fresh(m.logits + token) - top) / temperature));  // NaN gives 0
    const u32 bin = sort_key(odds, token, nucleus) >> KEY_BITS - BIN_BITS;
    m.odds[token] = odds;
    if (!mass_of(odds)) continue;
    const u32 slot = atomicAdd(m.bucket_counts + place_of(bin), 1);
    atomicAdd(m.histogram + place_of(bin), mass_of(odds));
    m.buckets[slot < BUCKET ? bin * BUCKET + slot : OVERFLOW_BUCKET * BUCKET + atomicAdd(m.bucket_counts + OVERFLOW_BUCKET, 1)] = token;
  }
}

// The sum of `mine` over the threads before this one; `total` gets the sum over all.
INLINE u64 sum_before(u64 mine, u64& total) {
  SampleShared& shared = shared_as<SampleShared>();
  u64 sum = mine;
  UNROLL for (int step = 1; step < 32; step *= 2)
    if (const u64 earlier = __shfl_up_sync(ALL_LANES, sum, step); threadIdx.x % 32 >= step) sum += earlier;
  __syncthreads();
  if (threadIdx.x % 32 == 31) shared.by_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  total = 0;
  UNROLL for (int warp = 0; warp < WARPS; warp++) {
    total += shared.by_warp[warp];
    if (warp < threadIdx.x / 32) sum += shared.by_warp[warp];
  }
  return sum - mine;
}

struct Choice {
  int token;
  u64 through;  // the running sum, with that token
};

// The first token whose running sum is above `target`. This thread holds `bins`, which start at sum `before`.
INLINE Choice choose(const Model& m, const u64 (&bins)[BINS_A_THREAD], u64 before, u64 target, bool nucleus) {
  SampleShared& shared = shared_as<SampleShared>();
  auto claim = [&](u32 digit, u64 from, u64 mass) {
    if (from <= target && target < from + mass) shared.digit = digit, shared.before = from, shared.through = from + mass;
  };
  __syncthreads();
  UNROLL for (int i = 0; i < BINS_A_THREAD; i++) claim(threadIdx.x * BINS_A_THREAD + i, before, bins[i]), before += bins[i];
  __syncthreads();
  u64 prefix = shared.digit;  // of the answer's key: all but its last `shift` bits
  const u32 *bucket = m.buckets + prefix * BUCKET, members = m.bucket_counts[place_of(prefix)];
  const u32 suspects = members <= BUCKET ? members : BUCKET + m.bucket_counts[OVERFLOW_BUCKET];
  NO_UNROLL for (int shift = KEY_BITS - BIN_BITS;;) {
    const int bits = min(8, shift);
    const u64 start = shared.before;
    __syncthreads();
    if (threadIdx.x < 256) shared.masses[threadIdx.x] = shared.counts[threadIdx.x] = shared.tokens[threadIdx.x] = 0;
    __syncthreads();
    NO_UNROLL for (u32 i = threadIdx.x; i < suspects; i += THREADS) {
      const u32 token = i < BUCKET ? bucket[i] : m.buckets[(OVERFLOW_BUCKET - 1) * BUCKET + i];
      const float odds = m.odds[token];
      const u64 digits = sort_key(odds, token, nucleus) >> shift - bits;
      if (digits >> bits != prefix) continue;
      const int digit = digits & (1 << bits) - 1;
      atomicAdd(shared.masses + digit, mass_of(odds));
      atomicAdd(shared.counts + digit, 1), atomicMax(shared.tokens + digit, token);
    }
    __syncthreads();
    u64 total, mass = threadIdx.x < 256 ? shared.masses[threadIdx.x] : 0;
    claim(threadIdx.x, start + sum_before(mass, total), mass);
    __syncthreads();
    const u32 digit = shared.digit % 256;
    prefix = prefix << bits | digit, shift -= bits;
    if (shared.counts[digit] <= 1 || shift == 0) return {(int)shared.tokens[digit], shared.through};
  }
}

// One block: starts the residual stream from a token's embedding.
INLINE void embed(const Model& m, int token, u32 tag) {
  read_embedding(m, token, [&](int column, float value) { publish(mailbox(m, STREAM_BOX) + column, value, tag); });
  if (LAYER_INPUT && threadIdx.x == 0) m.control->token = token;
}

// One block: picks the next token, logs it with this pass's stamps, and sets up the next pass.
INLINE void sample(const Model& m) {
  const int position = load_fresh(&m.control->position), step = load_fresh(&m.control->step);
  const float temperature = load_fresh(&m.control->temperature), top_p = load_fresh(&m.control->top_p);
  const Pass next = {position + 1, (load_fresh(&m.control->pass) + 1) % 3};
  const double draw = load_fresh(m.draws + step);
  await_previous();
  const int stamps = m.stamp_count;  // before this stage's own
  u64* log = m.log + step % LOG_ROWS * (stamps + 3);
  if (threadIdx.x == 0) log[stamps] = temperature ? load_fresh(m.stamps + stamps) : now_ns();
  const u64 first_stamps = threadIdx.x < stamps ? load_fresh(m.stamps + threadIdx.x) : 0;

  const Best best = best_of_all(m, temperature);
  int token = best.token;
  float odds = 1;
  if (temperature) {
    u64 bins[BINS_A_THREAD], mine = 0, total;
    auto pair = [&](int i) { return (ulonglong2*)(m.histogram + place_of(threadIdx.x * BINS_A_THREAD + i)); };
    UNROLL for (int i = 0; i < BINS_A_THREAD; i += 2) {
      const ulonglong2 both = __ldcg(pair(i));
      bins[i] = both.x, bins[i + 1] = both.y, mine += both.x + both.y;
    }
    UNROLL for (int i = 0; i < BINS_A_THREAD; i += 2) if (mine) *pair(i) = {};
    const u64 before = sum_before(mine, total);
    if (total) {
      NO_UNROLL for (int left = is_nucleus(top_p); left >= 0; left--) {  // the nucleus's edge, then the draw
        const Choice choice = choose(m, bins, before, (left ? top_p : draw) * total, is_nucleus(top_p));
        token = choice.token, total = choice.through;
      }
      odds = m.odds[token];
    }
    for (int i = threadIdx.x; i <= BINS / 4; i += THREADS) ((Words*)m.bucket_counts)[i] = {};
  }
  embed(m, token, next.tag(m, 0));

  if (threadIdx.x < stamps) log[threadIdx.x] = first_stamps;
  for (int i = THREADS + threadIdx.x; i < stamps; i += THREADS) log[i] = load_fresh(m.stamps + i);
  if (threadIdx.x == 0) {
    m.control->position = next.position, m.control->step = step + 1, m.control->pass = next.number;
    log[stamps + 1] = now_ns();
    if (PERSISTENT && load_fresh(&m.control->failed)) token = VOCAB;  // which tells the host
    log[stamps + 2] = (u64)__float_as_uint(odds / best.odds) << 32 | token;
  }
}

// One block: starts a request, whose time is counted from the stamp in the log's last row.
KERNEL __launch_bounds__(THREADS) begin(const __grid_constant__ Model m, int token, int position, float temperature,
                                        float top_p) {
  if (threadIdx.x == 0) {
    m.log[LOG_ROWS * (m.stamp_count + 3)] = now_ns();
    m.control->position = position, m.control->step = 0;
    m.control->temperature = temperature, m.control->top_p = top_p;
  }
  embed(m, token, Pass{position, m.control->pass}.tag(m, 0));
}
