// The same, with neighbouring threads in neighbouring columns: a warp shares its value of a, and reads
// 128 adjacent bytes of b.
//
// lab: block = 32, 8
// lab: grid = ceil(n / 32), ceil(m / 8)
// lab: load = 4, 4
// lab: store = 4, 4

extern "C" __global__ void sgemm(float* out, const float* a, const float* b, int m, int n, int k) {
  const size_t column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y;
  if (row >= m || column >= n) return;
  float sum = 0;
  for (size_t i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + column];
  out[row * n + column] = sum;
}
