// A thread a row: the CPU's loop, moved to the GPU as it stands. Neighbouring threads read addresses a whole
// row apart, so no load is shared among them.
#include "common.cuh"

KERNEL matvec(float* y, const float* weights, const float* x, int rows, int columns) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = 0;
  for (int column = 0; column < columns; column++) sum += weights[(u64)row * columns + column] * x[column];
  y[row] = sum;
}
