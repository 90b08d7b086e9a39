// A thread a row: the CPU's loop, moved to the GPU as it stands. Neighbouring threads read addresses a whole
// row apart, so no load is shared among them.
#include "common.cuh"

// `times` gets the kernel's start and end by the GPU's clock. Events would add the host's time to launch it.
KERNEL matvec(float* y, const float* weights, const float* x, int rows, int columns, u64* times) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  if (row == 0) times[0] = now_ns();
  float sum = 0;
  for (int column = 0; column < columns; column++) sum += weights[(u64)row * columns + column] * x[column];
  y[row] = sum;
  if (threadIdx.x % 32 == 0) atomicMax(times + 1, now_ns());
}
