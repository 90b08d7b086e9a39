// Multiplies and adds in registers, in chains that do not wait for each other: the most f32 arithmetic there is.
#include "common.cuh"

constexpr int CHAINS = 8, STEPS = 32;  // roofs.py counts on both

KERNEL multiply_add(float x, int laps, float* sink) {
  float sums[CHAINS], total = 0;
  UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = threadIdx.x + i;
  NO_UNROLL for (int lap = 0; lap < laps; lap++)
    UNROLL for (int step = 0; step < STEPS; step++) UNROLL for (float& sum : sums) sum = fmaf(sum, x, x);
  UNROLL for (float sum : sums) total += sum;
  if (total < 0) *sink = total;  // or the compiler could drop the work
}
