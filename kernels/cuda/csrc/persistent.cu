// The `cuda-persistent` rung: the graph's stages, called in a loop by one kernel whose blocks all stay on
// the GPU. A block that has finished a stage asks for its next weights, and then polls for their input.
#include "attention.cuh"
#include "gemv.cuh"
#include "sample.cuh"
#include "shared_prefetch.cuh"

using Qkv = Projection<QkvFormat, QKV, QKV_DIM>;
using Out = Projection<OutFormat, OUT, DIM>;
using GateUp = Projection<GateUpFormat, GATE_UP, 2 * HIDDEN>;
using Down = Projection<DownFormat, DOWN, DIM>;
using Logits = Projection<LogitsFormat, LOGITS, VOCAB>;

struct Weights {
  const char *qkv, *out, *gate_up, *down, *classifier;  // of the first layer
  long long layer_bytes;
};

constexpr int SCRATCH_BYTES =
    most(most(most(sizeof(Qkv::Shared), sizeof(Out::Shared)), most(sizeof(GateUp::Shared), sizeof(Down::Shared))),
         most(sizeof(Logits::Shared), most(sizeof(AttendShared), sizeof(SampleShared))));

struct WithStashes {
  char scratch[SCRATCH_BYTES];
  Stash<Qkv> qkv;
  Stash<Out> out;
  Stash<GateUp> gate_up;
  Stash<Down> down;
  Stash<Logits> logits;  // filled once a launch, if at all
};

// The host zeroes `arrivals` before each launch.
KERNEL __launch_bounds__(THREADS, RESIDENT) decode(const __grid_constant__ Model m, const __grid_constant__ Weights w,
                                                   int tokens) {
  // The first block changes these only after a barrier, which every block reaches after reading them.
  Pass pass = {load_fresh(&m.control->position), load_fresh(&m.control->pass)};
  const bool greedy = load_fresh(&m.control->temperature) == 0;
  WithStashes& stashes = shared_as<WithStashes>();
  auto open = [](auto& stash, const char* first) { if constexpr (STASH) stash.open(first); };
  open(stashes.qkv, w.qkv), open(stashes.out, w.out), open(stashes.gate_up, w.gate_up), open(stashes.down, w.down);
  if constexpr (STASH_LOGITS) stashes.logits.open(w.classifier);

  NO_UNROLL for (u32 layers_done = 0; tokens > 0; tokens--, pass.position++, pass.number = (pass.number + 1) % 3) {
    NO_UNROLL for (int layer = 0; layer < m.layers; layer++, layers_done++) {
      auto project = [&](auto stage, auto& stash, const char* first) {
        const char* ahead = first + (layer + 1 < m.layers ? layer + 1 : 0) * w.layer_bytes;
        if constexpr (STASH) {
          stage.run(m, pass, {stash.await(m, layers_done), nullptr, layer, 0}, [&] {
            if (tokens > 1 || layer + 1 < m.layers) stash.fill(ahead);
          });
        } else {
          stage.run(m, pass, {first + layer * w.layer_bytes, PREFETCH_LAYER ? ahead : nullptr, layer, 0});
        }
      };
      project(Qkv{}, stashes.qkv, w.qkv);
      attend(m, pass, layer);
      project(Out{}, stashes.out, w.out);
      project(GateUp{}, stashes.gate_up, w.gate_up);
      project(Down{}, stashes.down, w.down);
    }
    const char* classifier = w.classifier;
    if constexpr (STASH_LOGITS) classifier = stashes.logits.await(m, 0);
    Logits::run(m, pass, {classifier, nullptr, (int)m.layers, 0});
    grid_barrier(m, pass);  // It also makes this token's keys and values visible to the next.
    if (!greedy) weigh(m), grid_barrier(m, pass);
    if (blockIdx.x == 0) sample(m);
  }
}

SHARED_BYTES(decode, STASH ? sizeof(WithStashes) - !STASH_LOGITS * sizeof(Stash<Logits>) : SCRATCH_BYTES)
