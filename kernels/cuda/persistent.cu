// The `cuda-persistent` rung: the graph's stages, called in a loop by one kernel whose blocks all stay on
// the GPU. A block that has finished a stage asks for its next weights, and then polls for their input.
#include "attend.cuh"
#include "project.cuh"
#include "sample.cuh"

using Qkv = Projection<QkvFormat, QKV, QKV_DIM>;
using Out = Projection<OutFormat, OUT, DIM>;
using GateUp = Projection<GateUpFormat, GATE_UP, 2 * HIDDEN>;
using Down = Projection<DownFormat, DOWN, DIM>;
using Logits = Projection<LogitsFormat, LOGITS, VOCAB>;

struct Weights {
  const char *qkv, *out, *gate_up, *down, *classifier;  // of the first layer
  long long layer_bytes;
};

// The host zeroes `arrivals` before each launch.
KERNEL __launch_bounds__(THREADS, RESIDENT) decode(const __grid_constant__ Model m, const __grid_constant__ Weights w,
                                                   int tokens) {
  // The first block changes these only after a barrier, which every block reaches after reading them.
  Pass pass = {load_fresh(&m.control->position), load_fresh(&m.control->pass)};
  const bool greedy = load_fresh(&m.control->temperature) == 0;
  NO_UNROLL for (; tokens > 0; tokens--, pass.position++, pass.number = (pass.number + 1) % 3) {
    NO_UNROLL for (int layer = 0; layer < m.layers; layer++) {
      auto matrix = [&](const char* first) -> Matrix {
        const char* ahead = first + (layer + 1 < m.layers ? layer + 1 : 0) * w.layer_bytes;
        return {first + layer * w.layer_bytes, PREFETCH_LAYER ? ahead : nullptr, layer, 0};
      };
      Qkv::run(m, pass, matrix(w.qkv));
      attend(m, pass, layer);
      Out::run(m, pass, matrix(w.out));
      GateUp::run(m, pass, matrix(w.gate_up));
      Down::run(m, pass, matrix(w.down));
    }
    Logits::run(m, pass, {w.classifier, nullptr, (int)m.layers, 0});
    grid_barrier(m, pass);  // It also makes this token's keys and values visible to the next.
    if (!greedy) weigh(m), grid_barrier(m, pass);
    if (blockIdx.x == 0) sample(m);
  }
}

SHARED_BYTES(decode, most(most(most(sizeof(Qkv::Shared), sizeof(Out::Shared)), most(sizeof(GateUp::Shared), sizeof(Down::Shared))),
                          most(sizeof(Logits::Shared), most(sizeof(AttendShared), sizeof(SampleShared)))))
