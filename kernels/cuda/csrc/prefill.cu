// Everything that prefill needs around its GEMMs, which cuBLAS does on the tensor cores.
// Their inputs have the cache's type, in rows padded with zeros to 32 columns.
#include "online_softmax.cuh"

// A block a token.
KERNEL embed_rows(const __grid_constant__ Model m, const int* tokens, float* x) {
  read_embedding(m, tokens[blockIdx.x], [&](int column, float value) { x[blockIdx.x * DIM + column] = value; });
}

// Known when compiling, so that a model with no such bias has no branch in the norm's loop.
CONSTANT bool has_residual_bias(int op) {
  return op < OPS_A_LAYER && ((OPS[op].residual != NONE && OPS[op].bias != NONE) || has_residual_bias(op + 1));
}
constexpr bool ANY_RESIDUAL_BIAS = has_residual_bias(0);

// A block a token. It first adds `bias`, that of the matmul before, to the residual stream.
KERNEL norm_rows(const float* gains, const float* bias, float* x, Cached* normed) {
  __shared__ float by_warp[WARPS];
  float* row = x + blockIdx.x * DIM;
  float squares = 0;
  for (int i = threadIdx.x; i < DIM; i += THREADS) {
    if (ANY_RESIDUAL_BIAS && bias) row[i] += bias[i];
    squares += row[i] * row[i];
  }
  squares = lane_sum(squares);
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = squares;
  __syncthreads();
  const float scale = rsqrtf(lane_sum<WARPS>(by_warp[threadIdx.x % WARPS]) * (1.f / DIM) + NORM_EPS);
  for (int i = threadIdx.x; i < DIM; i += THREADS) normed[blockIdx.x * round_up(DIM, 32) + i] = row[i] * scale * gains[i];
}

// A block a token, a warp a head: queries are turned in place, and keys and values go to the cache.
KERNEL rope_rows(const __grid_constant__ Model m, int layer, int first_position, float* qkv) {
  constexpr int BIAS = OPS[QKV_OP].bias;
  const int position = first_position + blockIdx.x;
  for (int head = threadIdx.x / 32; head < HEADS + 2 * KV_HEADS; head += WARPS) {
    Pair* values = (Pair*)(qkv + blockIdx.x * QKV_DIM + head * HEAD);
    HeadPairs x = {}, bias = {};
    if (BIAS != NONE) load_pairs(vector_of(m, layer, BIAS) + head * HEAD, bias);
    UNROLL for (int i = 0; i < PAIRS_A_LANE; i++)
      if (const int at = pair_index(i); at < HEAD / 2)
        x[i] = {values[at].at[0] + bias[i].at[0], values[at].at[1] + bias[i].at[1]};
    if (head < HEADS + KV_HEADS) Rotation(m, layer, position, head >= HEADS).apply(x);
    if (head >= HEADS) {
      Cached* cache = head < HEADS + KV_HEADS ? m.keys : m.values;
      store_pairs(cache + cache_row(m, layer, (head - HEADS) % KV_HEADS, position), x);
      continue;
    }
    UNROLL for (int i = 0; i < PAIRS_A_LANE; i++)
      if (pair_index(i) < HEAD / 2) values[pair_index(i)] = x[i];
  }
}

// A warp takes four neighbouring tokens of one head, which share each read of the cache. The latest tokens
// have the most to read, so they go first.
KERNEL __launch_bounds__(THREADS) attend_rows(const __grid_constant__ Model m, int layer, int first_position,
                                              int tokens, const float* qkv, Cached* mixed) {
  constexpr int SHARERS = 4, CREWS = 32 / CREW;
  const int head = blockIdx.x % HEADS, crew = threadIdx.x % 32 / CREW;
  const int last = tokens - 1 - (blockIdx.x / HEADS * WARPS + threadIdx.x / 32) * SHARERS;
  if (last < 0) return;
  OnlineSoftmax softmaxes[SHARERS];
  Query queries[SHARERS] = {};
  UNROLL for (int q = 0; q < SHARERS; q++) UNROLL for (int i = 0; i < 8; i++)
    if (crew_offset() + i < HEAD) queries[q].at[i] = qkv[max(last - q, 0) * QKV_DIM + head * HEAD + crew_offset() + i];
  const int end = first_position + last + 1;
  for (int base = 0; base < end; base += TILE * CREWS) {
    Tile<CREWS> tile;
    tile.fetch(m, cache_row(m, layer, head / GROUP, 0), base + crew, end, [](auto* from) { return *from; });
    absorb(softmaxes, [&](int q) { return queries[q]; }, tile, base + crew, end, 1);
  }
  UNROLL for (int q = 0; q < SHARERS; q++) {
    softmaxes[q].join_crews();
    UNROLL for (int i = 0; i < 8; i++)
      if (q <= last && crew == 0 && crew_offset() + i < HEAD)
        mixed[(last - q) * round_up(Q_DIM, 32) + head * HEAD + crew_offset() + i] = softmaxes[q].mix[i] / softmaxes[q].mass;
  }
}

// A block a token.
KERNEL swiglu_rows(const Pack<Cached, 2>* gate_up, Cached* hidden) {
  for (int i = threadIdx.x; i < FFN_DIM; i += THREADS) {
    const auto* pair = gate_up + blockIdx.x * FFN_DIM + i;
    const float2 both = sizeof(Cached) == 4 ? *(const float2*)pair : halves(*(const u32*)pair);
    hidden[blockIdx.x * round_up(FFN_DIM, 32) + i] = swiglu(both.x, both.y);
  }
}

// A thread a chunk: weights that cuBLAS cannot read become f16 for the moment.
template <class Format, int COLUMNS>
INLINE void expand_rows(const char* matrix, int rows, Pack<Half, Format::WIDTH>* expanded) {
  using Layout = Row<Format, COLUMNS>;
  const int chunk = blockIdx.x * THREADS + threadIdx.x;
  if (chunk >= rows * Layout::CHUNKS) return;
  float weights[Format::WIDTH];
  Layout::expand(matrix, chunk / Layout::CHUNKS, chunk % Layout::CHUNKS, weights);
  Pack<Half, Format::WIDTH> narrow;
  UNROLL for (int i = 0; i < Format::WIDTH; i++) narrow.at[i] = weights[i];
  expanded[chunk] = narrow;
}

#define EXPANSION(name, Format, columns)                                         \
  KERNEL name(const char* matrix, int rows, Pack<Half, Format::WIDTH>* expanded) { \
    expand_rows<Format, columns>(matrix, rows, expanded);                        \
  }

EXPANSIONS  // from shape.h
