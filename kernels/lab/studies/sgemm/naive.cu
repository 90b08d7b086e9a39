// A thread an output, with neighbouring threads in neighbouring rows: each of a warp's loads from a, and
// each of its stores, touches 32 sectors.
//
// lab: block = 32, 8
// lab: grid = ceil(m / 32), ceil(n / 8)
// lab: load = 4, 4 * k
// lab: store = 4, 4 * n

extern "C" __global__ void sgemm(float* out, const float* a, const float* b, int m, int n, int k) {
  const size_t row = blockIdx.x * 32 + threadIdx.x, column = blockIdx.y * 8 + threadIdx.y;
  if (row >= m || column >= n) return;
  float sum = 0;
  for (size_t i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + column];
  out[row * n + column] = sum;
}
