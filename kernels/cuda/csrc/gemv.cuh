// GEMV: a matrix times the token's vector, fused with the RMSNorm before it and the bias, residual or activation
// after it. Decoding is little else, and all that counts is to keep loads of weights in flight.
//
// A block owns consecutive rows. A team of warps shares a row, so that neighbouring lanes read neighbouring
// addresses, and each lane keeps its own columns of the input in registers for all of its rows.
//
// A mixture's two matmuls are the same kernel. In the first, each chosen expert gets its own share of the blocks.
// In the second, a row is that row of every chosen expert, end to end, so its one sum is already their mix.
#pragma once
#include "argmax.cuh"
#include "routing.cuh"
#include "sync.cuh"

// OP is a place in OPS.
template <class Format, int OP, int ROWS>
struct Gemv {
  static constexpr int NUMBER = OP, INPUT = OPS[OP].input, OUTPUT = OPS[OP].output, RESIDUAL = OPS[OP].residual;
  static constexpr int GAINS = OPS[OP].gains, BIAS = OPS[OP].bias, SCORES = OPS[OP].side;
  static constexpr float SCALE = OPS[OP].scale;
  static constexpr bool NORMED = GAINS != NONE, GLU = OPS[OP].glu;
  static constexpr bool UP = OPS[OP].experts == EXPERTS_UP, DOWN = OPS[OP].experts == EXPERTS_DOWN;
  // Straight after the router, the weights cannot be asked for until it has finished.
  static constexpr bool ROUTES_LATE = UP && !SHARED_EXPERT, ROUTES_EARLY = (UP || DOWN) && !ROUTES_LATE;
  static constexpr Route ROUTE = (OP == LM_HEAD ? SHARED_LM_HEAD : SHARED_LAYER) ? IN_SHARED : EVICT ? EVICTED : CACHED;
  using Layout = Row<Format, OPS[OP].columns>;
  using Chunk = typename Format::Chunk;
  static constexpr int PADDED = Layout::PADDED * (DOWN ? USED : 1), COLUMNS = DOWN ? PADDED : OPS[OP].columns;
  static constexpr int CHUNKS = PADDED / Format::WIDTH, QUADS_A_THREAD = divide_up(PADDED / 4, THREADS);
  static constexpr u64 EXPERT_BYTES = (u64)ROWS * Layout::BYTES;

  static constexpr int PAIR = GLU ? 2 : 1;  // gate and up rows alternate, and stay together
  static constexpr int BLOCKS = UP ? most(1, GRID / USED) : GRID;  // that share the rows
  static constexpr int MOST_ROWS = divide_up(ROWS / PAIR, BLOCKS) * PAIR;  // in a block

  // Warps in a team: enough that a lane's share of the input takes about 32 registers.
  static constexpr int TEAM = least(WARPS, 1 << log2_up(divide_up(CHUNKS, Format::WIDTH == 32 ? 64 : 128)));
  static constexpr int TEAMS = WARPS / TEAM, LOADS = divide_up(CHUNKS, 32 * TEAM);  // a lane, for each row

  // A batch is the rows that the block holds in registers at once; a section, those summed in shared memory.
  static constexpr int CHUNK_REGISTERS = Format::WIDTH <= 8 ? 4 : 6;
  static constexpr int REGISTERS = OP == MIX + 1 ? least(OUT_REGISTERS, WEIGHT_REGISTERS) : WEIGHT_REGISTERS;
  static constexpr int ROUNDS =
      most(1, least(least(16, REGISTERS / (CHUNK_REGISTERS * LOADS)), divide_up(MOST_ROWS, TEAMS)));
  static constexpr int BATCH = ROUNDS * TEAMS;
  static constexpr int SECTION = most(1, least(THREADS, 512 / TEAM) / (2 * BATCH)) * 2 * BATCH;

  struct Shared {
    typename Format::template Staged<CHUNKS> input;
    float sums[SECTION][TEAM];
    float squares[WARPS];
    Best bests[WARPS];
    Routes routes;
  };

  static INLINE int first_row(u32 block) { return (block * (ROWS / PAIR) + BLOCKS - 1) / BLOCKS * PAIR; }
  static INLINE Routes& routes() { return shared_as<Shared>().routes; }
  static INLINE int place() { return UP ? blockIdx.x / BLOCKS : 0; }  // of this block's expert among the chosen
  static INLINE int team() { return threadIdx.x / (32 * TEAM); }
  static INLINE int chunk(int load) { return load * 32 * TEAM + threadIdx.x % (32 * TEAM); }

  static INLINE void fetch(const char* rows, int count, Chunk (&weights)[ROUNDS][LOADS]) {
    UNROLL for (int round = 0; round < ROUNDS; round++) UNROLL for (int load = 0; load < LOADS; load++) {
      int row = round * TEAMS + team();
      weights[round][load] = {};
      if (row >= count || chunk(load) >= CHUNKS) continue;
      const char* start = rows + row * Layout::BYTES;
      if (DOWN) start += routes().experts[chunk(load) / Layout::CHUNKS] * EXPERT_BYTES;
      weights[round][load] = Format::template load<Layout::CHUNKS, ROUTE>(start, DOWN ? chunk(load) % Layout::CHUNKS : chunk(load));
    }
  }

  // What is added to a row's sum. It is asked for early, and not looked at until the sum is there.
  struct Addend {
    float bias = 0, up_bias = 0, residual = 0;

    static INLINE const float* stream(const Model& m) { return mailbox(m, RESIDUAL); }
    INLINE void ask(const Model& m, int layer, int row) {
      if constexpr (BIAS != NONE) {
        auto of_expert = [&](int chosen, int at) {
          return load_constant(vector_of(m, layer, BIAS) + routes().experts[chosen] * round_up(ROWS, 32) + at);
        };
        bias = UP ? of_expert(place(), row / 2) : DOWN ? 0 : load_constant(vector_of(m, layer, BIAS) + row);
        if (UP) up_bias = of_expert(place(), (ROWS + row) / 2);
        UNROLL for (int chosen = 0; DOWN && chosen < USED; chosen++) bias += routes().weights[chosen] * of_expert(chosen, row);
      }
      if (DOWN && SHARED_EXPERT)
        bias = (BIAS == NONE ? 0 : bias) + sigmoid(load_fresh(mailbox(m, SCORES) + EXPERTS)) * load_fresh(mailbox(m, SHARED_BOX) + row);
      if (RESIDUAL != NONE) residual = load_fresh(stream(m) + row);
    }
    INLINE float get(const Model& m, Pass& pass, int layer, int row) const {
      return bias * SCALE + (RESIDUAL == NONE ? 0 : confirm(m, pass, stream(m) + row, pass.tag(m, layer), residual));
    }
  };

  // Puts the input, times the norm's gains, in shared memory, and gives this thread's sum of its squares.
  // The norm's scale is left for the sums.
  static INLINE float stage_input(const Model& m, Pass& pass, int layer, const Quad (&gains)[QUADS_A_THREAD]) {
    Shared& shared = shared_as<Shared>();
    const float* box = mailbox(m, PERSISTENT && OP == LM_HEAD ? FINAL_BOX : INPUT);
    Quad x[QUADS_A_THREAD];
    receive<COLUMNS>(m, pass, box, OP == LM_HEAD ? pass.final_tag() : pass.tag(m, layer), threadIdx.x, THREADS, x);
    float squares = 0;
    UNROLL for (int i = 0; i < QUADS_A_THREAD; i++) {
      UNROLL for (int j = 0; NORMED && j < 4; j++)
        squares += x[i].at[j] * x[i].at[j], x[i].at[j] *= gains[i].at[j];
      Format::stage(shared.input, threadIdx.x + i * THREADS, x[i]);
    }
    __syncthreads();
    return squares;
  }

  static INLINE void run(const Model& m, Pass& pass, const Matrix& matrix) { run(m, pass, matrix, [] {}); }

  // A block with any rows calls `weights_taken` once all its threads have read them. The sooner the
  // better: a refill that starts after the results are out delays the next stage's polls.
  template <class Callback>
  static INLINE void run(const Model& m, Pass& pass, const Matrix& matrix, Callback weights_taken) {
    Shared& shared = shared_as<Shared>();
    const int thread = threadIdx.x, layer = matrix.layer;
    const int block = UP ? blockIdx.x % BLOCKS : blockIdx.x, first = first_row(block), rows = first_row(block + 1) - first;
    const int output = matrix.first_output + first + thread;  // that this thread finishes, in the first section

    if (EAGER && !matrix.holds_back) let_next_kernel_start();
    if (rows == 0) {
      if (!PERSISTENT) await_previous();
      return;
    }

    const char* mine = ROUTE == IN_SHARED ? matrix.weights : matrix.weights + (u64)first * Layout::BYTES;
    Chunk weights[ROUNDS][LOADS];
    auto fetch_first = [&] {
      if (UP) mine += routes().experts[place()] * EXPERT_BYTES;
      fetch(mine, rows, weights);
    };
    auto prefetch_rest = [&] {
      if (MOST_ROWS > BATCH && PREFETCH_BYTES && ROUTE != IN_SHARED && !DOWN)
        prefetch<BULK>(mine + BATCH * Layout::BYTES, min((rows - BATCH) * Layout::BYTES, UP ? 4 * PREFETCH_BYTES : PREFETCH_BYTES));
    };
    if constexpr (ROUTES_EARLY) route(m, layer, mailbox(m, SCORES), routes()), __syncthreads();
    if (!ROUTES_LATE) fetch_first();
    Quad gains[QUADS_A_THREAD] = {};
    const Quad* norm = (const Quad*)vector_of(m, layer, GAINS);
    UNROLL for (int i = 0; NORMED && i < QUADS_A_THREAD; i++)
      if (thread + i * THREADS < PADDED / 4) gains[i] = load_constant(norm + thread + i * THREADS);
    if (!ROUTES_LATE) prefetch_rest();
    if (matrix.ahead) prefetch<BULK>(matrix.ahead + (u64)first * Layout::BYTES, rows * Layout::BYTES);
    const float temperature = OP == LM_HEAD ? load_fresh(&m.control->temperature) : 0;

    await_previous();
    if constexpr (ROUTES_LATE) route(m, layer, mailbox(m, SCORES), routes()), __syncthreads(), fetch_first(), prefetch_rest();
    if (UP && blockIdx.x == 0 && thread < USED) ((u16*)m.stamps)[matrix.choices + thread] = routes().experts[thread];
    Addend addend;
    if (thread < min(rows, SECTION)) addend.ask(m, layer, output);
    float squares = stage_input(m, pass, layer, gains);
    if (MOST_ROWS <= BATCH) weights_taken();
    if (matrix.first_output == 0) stamp(m, matrix.stamp);
    typename Format::Input x[LOADS] = {};
    UNROLL for (int load = 0; load < LOADS; load++)
      if (team() < rows && chunk(load) < CHUNKS) x[load] = Format::take(shared.input, chunk(load));
    if (NORMED) squares = lane_sum(squares);
    if (NORMED && thread % 32 == 0) shared.squares[thread / 32] = squares;

    Best best = no_best();
    NO_UNROLL for (int section = 0;;) {
      const int end = min(rows, section + SECTION);
      NO_UNROLL for (int batch = section; batch < end; batch += BATCH) {
        float sums[ROUNDS] = {};
        UNROLL for (int round = 0; round < ROUNDS; round++) UNROLL for (int load = 0; load < LOADS; load++)
          sums[round] = Format::dot(weights[round][load], x[load], sums[round]);
        if (MOST_ROWS > BATCH) fetch(mine + (u64)(batch + BATCH) * Layout::BYTES, rows - batch - BATCH, weights);
        UNROLL for (int step = 1; step < 32; step *= 2) UNROLL for (int round = 0; round < ROUNDS; round++)
          sums[round] += __shfl_xor_sync(ALL_LANES, sums[round], step);
        UNROLL for (int round = 0; round < ROUNDS; round++)
          if (thread % 32 == 0) shared.sums[batch - section + round * TEAMS + team()][thread / 32 % TEAM] = sums[round];
        if (MOST_ROWS <= BATCH) break;
      }
      __syncthreads();

      squares = 0;
      UNROLL for (int warp = 0; NORMED && warp < WARPS; warp++) squares += shared.squares[warp];
      const float scale = NORMED ? rsqrtf(squares * (1.f / DIM) + NORM_EPS) * SCALE : SCALE;
      auto total = [&](int row) {
        float sum = 0;
        UNROLL for (int warp = 0; warp < TEAM; warp++) sum += shared.sums[row][warp];
        return sum * scale;
      };
      if (const int row = output + section; section + thread < end) {
        float y = total(thread) + addend.get(m, pass, layer, row);
        if constexpr (OP == LM_HEAD) {
          if (const float cap = LOGIT_CAP; cap > 0) y = cap * tanhf(__fdividef(y, cap));
          m.logits[row] = y;
          best = merge(best, {y, row, 1}, coldness_of(temperature));
        } else if constexpr (GLU) {
          if (thread % 2 == 0) {
            y = glu(y, total(thread + 1) + addend.up_bias) * (UP ? routes().weights[place()] : 1);
            publish(mailbox(m, OUTPUT) + place() * round_up(ROWS / 2, 32) + row / 2, y, pass.tag(m, layer));
          }
        } else if (PERSISTENT && OP == LAST_OP && layer + 1 == m.layers) {
          publish(mailbox(m, FINAL_BOX) + row, y, pass.final_tag());
        } else {
          publish(mailbox(m, OUTPUT) + row, y, pass.tag(m, layer + (OP == LAST_OP)));
        }
      }
      if (MOST_ROWS <= SECTION || (section += SECTION) >= rows) break;
      if (thread < min(rows - section, SECTION)) addend.ask(m, layer, output + section);
      __syncthreads();
    }
    if (MOST_ROWS > BATCH) weights_taken();
    if constexpr (OP == LM_HEAD) {
      best = block_best(best, coldness_of(temperature), shared.bests);
      if (thread == 0) m.bests[blockIdx.x] = best;
    }
  }
};
