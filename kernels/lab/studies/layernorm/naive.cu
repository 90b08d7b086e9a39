// A thread a row, in three passes: mean, variance, result. Sums are taken from the row's first value, so
// that a large mean costs no precision.
//
// lab: block = 64
// lab: grid = ceil(rows / 64)
// lab: load = 4, 4 * width
// lab: store = 4, 4 * width

extern "C" __global__ void layernorm(float* out, const float* x, const float* gain, const float* bias,
                                     int rows, int width, int rms) {
  const size_t row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += row * width, out += row * width;
  float sum = 0, squares = 0;
  if (!rms)
    for (int i = 0; i < width; i++) sum += x[i] - x[0];
  const float mean = rms ? 0 : x[0] + sum / width;
  for (int i = 0; i < width; i++) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = rsqrtf(squares / width + 1e-5f);
  for (int i = 0; i < width; i++) out[i] = (x[i] - mean) * scale * gain[i] + (rms ? 0 : bias[i]);
}
