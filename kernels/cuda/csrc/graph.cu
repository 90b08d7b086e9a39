// The kernels of the `cuda` backend: one for each op, replayed from a CUDA graph.
#include "attention.cuh"
#include "gemv.cuh"
#include "sample.cuh"

#define STAGE_KERNEL KERNEL __launch_bounds__(THREADS, RESIDENT)

#define GEMV_KERNEL(name, Format, op, rows)                                 \
  STAGE_KERNEL name(const __grid_constant__ Model m, const Matrix matrix) { \
    Pass pass;                                                              \
    Gemv<Format, op, rows>::run(m, pass, matrix);                           \
  }                                                                         \
  SHARED_BYTES(name, sizeof(Gemv<Format, op, rows>::Shared))

// A graph's first kernel is followed by a gap of a few microseconds, which would count as that stage's time.
KERNEL open_graph() {}

GEMV_KERNELS  // from shape.h: one for each format and size that the model has

// A block with no part to take ends at once. The first always has one, and waits for the kernel before.
STAGE_KERNEL attention(const __grid_constant__ Model m, int layer) {
  if (EAGER) let_next_kernel_start();
  Pass pass = {load_fresh(&m.control->position)};
  attend(m, pass, layer);
}
SHARED_BYTES(attention, sizeof(AttendShared))

STAGE_KERNEL weigh_tokens(const __grid_constant__ Model m) { weigh(m); }
SHARED_BYTES(weigh_tokens, sizeof(SampleShared))

STAGE_KERNEL next_token(const __grid_constant__ Model m) { sample(m); }
SHARED_BYTES(next_token, sizeof(SampleShared))
