// A thread a row: the CPU's loop as it stands. Neighbouring threads read addresses a whole row apart, so
// each load uses 4 bytes of the 32-byte sector that it asks for.
//
// lab: block = 128
// lab: grid = ceil(rows / 128)
// lab: load = 4, 4 * columns
// lab: store = 4, 4

extern "C" __global__ void matvec(float* out, const float* weights, const float* x, int rows, int columns) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const float* w = weights + (size_t)row * columns;
  float sum = 0;
  for (int column = 0; column < columns; column++) sum += w[column] * x[column];
  out[row] = sum;
}
