// A matmul for 2 to 64 tokens. Like decoding it is bound by reading the weights, so they are dequantised in
// registers and go straight to the tensor cores. This file is compiled for each number of octets of tokens.
//
// A block takes a few tiles of 16 rows, and its warps share out the columns. So a block reads the inputs only once,
// straight into registers, and needs shared memory only to add up its warps' sums at the end.
#include "quad_product.cuh"
#include "rows.cuh"

// AHEAD is the number of turns whose weights a warp has in flight. If the registers cannot hold all tokens' inputs,
// SHARERS neighbouring blocks take the same rows and some of the tokens each, and share their read in L2.
template <class Format, int OP, int ROWS, int TILES, int AHEAD, int SHARERS>
struct StepMatmul {
  using Layout = Row<Format, OPS[OP].columns>;
  static constexpr int OCTETS = STEP_OCTETS / SHARERS, BLOCK_ROWS = 16 * TILES, TURN = 4 * WARPS, TURNS = divide_up(Layout::CHUNKS, TURN);
  static constexpr int QUADS = Format::WIDTH / 4, FOURS = least(QUADS, 16 / sizeof(Four)), PIECES = QUADS / FOURS;
  static constexpr int BIAS = ATTENTION && OP == 0 ? NONE : OPS[OP].bias;  // RoPE's kernel adds that one.
  static constexpr bool GLU = OPS[OP].glu, ADDS = OPS[OP].residual != NONE;
  static constexpr float SCALE = OPS[OP].scale;
  // Inputs come from L2, and below 8 bits a turn takes long enough to cover that.
  static constexpr int INPUTS_AHEAD = Format::WIDTH == 32 ? 1 : AHEAD;
  using Piece = Pack<Four, FOURS>;

  // Two neighbouring rows' sums for one token. A row of gate meets its row of up.
  static INLINE void finish(const Model& m, int layer, const Operand& y, int token, int row, int first_output, float2 sums) {
    if constexpr (GLU) {
      at(y, token, row / 2) = glu(sums.x, sums.y);
    } else {
      UNROLL for (int r = 0; r < 2; r++) {
        if (row + r >= ROWS) return;
        const int output = first_output + row + r;
        float value = ((r ? sums.y : sums.x) + (BIAS == NONE ? 0 : vector_of(m, layer, BIAS)[output])) * SCALE;
        if (const float cap = LOGIT_CAP; OP == LM_HEAD && cap > 0) value = cap * tanhf(__fdividef(value, cap));
        float* to = (float*)y.values + token * y.width + output;
        if (ADDS) atomicAdd(to, value);  // Nothing else adds here. It only saves waiting for the old value.
        else *to = value;
      }
    }
  }

  static INLINE void run(const Model& m, const LayerArgs& args, const char* matrix, int first_output, int next_bytes,
                         const Operand& x, const Operand& y) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    const int first_token = blockIdx.x % SHARERS * 8 * OCTETS;
    // The last block starts early enough to have whole tiles, but for the second row of an odd number.
    const int own_row = blockIdx.x / SHARERS * BLOCK_ROWS, first_row = min(own_row, most(0, round_up(ROWS, 2) - BLOCK_ROWS));
    const char* mine = matrix + (u64)first_row * Layout::BYTES;
    auto has_turn = [&](int turn) { return (Layout::CHUNKS % TURN ? turn * TURN + 4 * warp : turn * TURN) < Layout::CHUNKS; };

    typename Format::Chunk weights[AHEAD][TILES][2];
    auto fetch = [&](int turn, int tile, typename Format::Chunk (&to)[2]) {
      int chunk = turn * TURN + 4 * warp + t;
      if (Layout::CHUNKS % 4) chunk = min(chunk, Layout::CHUNKS - 1);  // Past the end, the inputs are zeros.
      UNROLL for (int r = 0; r < 2; r++) {
        int row = 16 * tile + 2 * g + r;
        if (ROWS < BLOCK_ROWS || ROWS % 2) row = min(row, ROWS - 1 - first_row);
        to[r] = Format::template load<Layout::CHUNKS, EVICT ? EVICTED : CACHED>(mine + row * Layout::BYTES, chunk);
      }
    };
    Piece inputs[INPUTS_AHEAD][OCTETS][PIECES];
    auto fetch_inputs = [&](int turn, int piece, Piece (&to)[OCTETS][PIECES]) {
      const Cached* from = &at(x, first_token + g, (4 * warp + t) * Format::WIDTH + 4 * FOURS * piece) + turn * TURN * Format::WIDTH;
      UNROLL for (int octet = 0; octet < OCTETS; octet++) to[octet][piece] = *(const Piece*)(from + 8 * octet * round_up(Layout::PADDED, 128));
    };

    if (EAGER) let_next_kernel_start();
    UNROLL for (int turn = 0; turn < AHEAD; turn++) UNROLL for (int tile = 0; tile < TILES; tile++)
      if (has_turn(turn)) fetch(turn, tile, weights[turn][tile]);
    if (TURNS > AHEAD && Format::WIDTH <= 8)  // Quantised weights are slower with it.
      prefetch<BULK>(mine, least(PREFETCH_BYTES, least(ROWS - ROWS % 2, BLOCK_ROWS - ROWS % 2) * Layout::BYTES));
    // Even with no bytes, the branch in this prefetch keeps the loads above ahead of the wait.
    prefetch<BULK>(matrix + (u64)ROWS * Layout::BYTES + blockIdx.x * next_bytes, next_bytes);
    const int tokens = m.batch->count;
    await_previous();
    stamp_step(m, args);
    UNROLL for (int turn = 0; turn < INPUTS_AHEAD; turn++) UNROLL for (int piece = 0; piece < PIECES; piece++)
      if (has_turn(turn)) fetch_inputs(turn, piece, inputs[turn]);

    float sums[TILES][OCTETS][4] = {};
    auto take_turn = [&](int turn, int slot, auto exists) {
      const bool fetches = TURNS > AHEAD && exists(turn + AHEAD), fetches_inputs = TURNS > INPUTS_AHEAD && exists(turn + INPUTS_AHEAD);
      auto& own_inputs = inputs[slot % INPUTS_AHEAD];
      UNROLL for (int tile = 0; tile < TILES; tile++) {
        UNROLL for (int quad = 0; quad < QUADS; quad++) {
          const Four upper = four_of<Format>(weights[slot][tile][0], quad), lower = four_of<Format>(weights[slot][tile][1], quad);
          UNROLL for (int octet = 0; octet < OCTETS; octet++)
            multiply_add(sums[tile][octet], upper, lower, own_inputs[octet][quad / FOURS].at[quad % FOURS]);
          if (fetches_inputs && tile == TILES - 1 && quad % FOURS == FOURS - 1) fetch_inputs(turn + INPUTS_AHEAD, quad / FOURS, own_inputs);
        }
        if (fetches) fetch(turn + AHEAD, tile, weights[slot][tile]);
      }
    };
    if constexpr (Format::WIDTH <= 8) {  // Floats only wait for memory.
      NO_UNROLL for (int first = 0; first < TURNS; first += AHEAD) UNROLL for (int slot = 0; slot < AHEAD; slot++) {
        if (!has_turn(first + slot)) break;
        take_turn(first + slot, slot, has_turn);
      }
    } else {  // With the last turns apart the loop has no branch, so the compiler can interleave the tiles' dequantising.
      constexpr int STEADY = most(0, Layout::CHUNKS / TURN / AHEAD - 1) * AHEAD;
      _Pragma("unroll (STEADY <= 4 ? 4 : 1)") for (int first = 0; first < STEADY; first += AHEAD)
        UNROLL for (int slot = 0; slot < AHEAD; slot++) take_turn(first + slot, slot, [](int) { return true; });
      UNROLL for (int turn = STEADY; turn < TURNS; turn++)
        if (has_turn(turn)) take_turn(turn, turn % AHEAD, has_turn);
    }

    // Each warp adds up one 16 × 8 product at a time.
    constexpr int PRODUCTS = TILES * OCTETS, AT_ONCE = least(PRODUCTS, WARPS);
    __shared__ Quad by_warp[WARPS][AT_ONCE][32];
    UNROLL for (int first = 0; first < PRODUCTS; first += AT_ONCE) {
      if (first) __syncthreads();
      UNROLL for (int p = first; p < least(first + AT_ONCE, PRODUCTS); p++) {
        const float(&own)[4] = sums[p / OCTETS][p % OCTETS];
        by_warp[warp][p - first][lane] = {own[0], own[1], own[2], own[3]};
      }
      __syncthreads();
      const int product = first + warp, row = first_row + product / OCTETS * 16 + 2 * g, token = first_token + product % OCTETS * 8 + 2 * t;
      if (warp >= AT_ONCE || product >= PRODUCTS || row < own_row || row >= ROWS) continue;
      Quad total = {};
      UNROLL for (const auto& theirs : by_warp) {
        const Quad part = theirs[warp][lane];
        UNROLL for (int i = 0; i < 4; i++) total.at[i] += part.at[i];
      }
      UNROLL for (int i = 0; i < 2; i++)
        if (token + i < tokens) finish(m, args.layer, y, token + i, row, first_output, {total.at[i], total.at[2 + i]});
    }
  }
};

// `y` holds f32 values, unless it is the output of a GLU. Each block asks `next_bytes` of the next matrix into L2.
#define STEP_MATMUL(name, Format, op, rows, tiles, ahead, sharers, resident)                                           \
  KERNEL __launch_bounds__(THREADS, resident) name(const __grid_constant__ Model m, const LayerArgs args, const char* matrix, \
                                                   int first_output, int next_bytes, const Operand x, const Operand y) { \
    StepMatmul<Format, op, rows, tiles, ahead, sharers>::run(m, args, matrix, first_output, next_bytes, x, y);         \
  }

STEP_MATMULS  // from shape.h
