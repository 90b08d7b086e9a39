// The `cuda-persistent` backend: the graph's ops, called in a loop by one kernel whose blocks all stay on
// the GPU. A block that has finished an op asks for its next weights, and then polls for their input.
//
// LAYER_OPS(GEMV, ATTEND), from shape.h, applies one of the two macros to each op of a layer in turn.
#include "attention.cuh"
#include "gemv.cuh"
#include "sample.cuh"
#include "shared_prefetch.cuh"

#define NOTHING()
using LmHead = Gemv<LmHeadFormat, LM_HEAD, VOCAB>;

// Every op lays out the same scratch memory in its own way.
union Scratch {
#define MEMBER(name, Format, op, rows) Gemv<Format, op, rows>::Shared name;
  LAYER_OPS(MEMBER, NOTHING)
  LmHead::Shared logits;
  AttendShared attention;
  SampleShared sample;
};

struct WithPrefetch {
  char scratch[sizeof(Scratch)];
#define ROWS_OF(name, Format, op, rows) SharedPrefetch<Gemv<Format, op, rows>> name;
  LAYER_OPS(ROWS_OF, NOTHING)
  SharedPrefetch<LmHead> logits;  // filled once a launch, if at all
};

// The host zeroes `arrivals` before each launch.
KERNEL __launch_bounds__(THREADS, RESIDENT) decode(const __grid_constant__ Model m, const __grid_constant__ Weights w,
                                                   int tokens) {
  // The first block changes these only after a barrier, which every block reaches after reading them.
  Pass pass = {load_fresh(&m.control->position), load_fresh(&m.control->pass)};
  const bool greedy = load_fresh(&m.control->temperature) == 0;
  WithPrefetch& held = shared_as<WithPrefetch>();
  auto open = [](auto& rows, const char* first) { if constexpr (SHARED_LAYER) rows.open(first); };
#define OPEN(name, Format, op, rows) open(held.name, w.name);
  LAYER_OPS(OPEN, NOTHING)
  if constexpr (SHARED_LM_HEAD) held.logits.open(w.logits);

  NO_UNROLL for (u32 layers_done = 0; tokens > 0; tokens--, pass.position++, pass.number = (pass.number + 1) % 3) {
    NO_UNROLL for (int layer = 0; layer < m.layers; layer++, layers_done++) {
      auto multiply = [&](auto gemv, auto& rows, const char* first) {
        const char* ahead = first + (layer + 1 < m.layers ? layer + 1 : 0) * w.layer_bytes;
        if constexpr (SHARED_LAYER) {
          gemv.run(m, pass, {rows.await(m, layers_done), nullptr, layer, 0, layer * OPS_A_LAYER + gemv.NUMBER}, [&] {
            if (tokens > 1 || layer + 1 < m.layers) rows.fill(ahead);
          });
        } else {
          gemv.run(m, pass, {first + layer * w.layer_bytes, PREFETCH_LAYER ? ahead : nullptr, layer, 0, layer * OPS_A_LAYER + gemv.NUMBER});
        }
      };
#define RUN_GEMV(name, Format, op, rows) multiply(Gemv<Format, op, rows>{}, held.name, w.name);
#define RUN_ATTENTION() \
  attend(m, pass, {w.state + layer * w.state_bytes, w.rope, layer, layer * OPS_A_LAYER + MIX, (int)m.context});
      LAYER_OPS(RUN_GEMV, RUN_ATTENTION)
    }
    const char* lm_head = w.logits;
    if constexpr (SHARED_LM_HEAD) lm_head = held.logits.await(m, 0);
    LmHead::run(m, pass, {lm_head, nullptr, (int)m.layers, 0, (int)m.layers * OPS_A_LAYER});
    grid_barrier(m, pass);  // It also makes this token's keys and values visible to the next.
    if (!greedy) weigh(m), grid_barrier(m, pass);
    if (blockIdx.x == 0) sample(m);
  }
}
SHARED_BYTES(decode, SHARED_LAYER ? sizeof(WithPrefetch) - !SHARED_LM_HEAD * sizeof(SharedPrefetch<LmHead>) : sizeof(Scratch))
