// Two kernels: the first writes each output pixel's patch out as a column, and the second multiplies the
// filters by those columns. Every input value is written, and read again, window² times.
//
// lab: define WINDOW = window
// lab: define OUT = (side + 2 * pad - window) // stride + 1
// lab: define DEPTH = channels * window * window
// lab: scratch = batch * DEPTH * OUT * OUT
// lab: kernel = im2col
// lab: grid = batch, ceil(DEPTH * OUT * OUT / 256)
// lab: kernel = multiply
// lab: block = 64, 4
// lab: grid = batch, ceil(OUT * OUT / 64), ceil(filters / 32)
// lab: load = 4, 4
// lab: store = 4, 4
#include "lab.cuh"

constexpr int PIXELS = OUT * OUT;

extern "C" __global__ void im2col(float*, const float* images, const float*, int batch, int channels,
                                  int side, int window, int pad, int stride, int filters, float* columns) {
  const int i = blockIdx.y * blockDim.x + threadIdx.x, tap = i / PIXELS, pixel = i % PIXELS;
  if (tap >= DEPTH) return;
  const int y = pixel / OUT * stride + tap / WINDOW % WINDOW - pad,
            x = pixel % OUT * stride + tap % WINDOW - pad;
  const float* plane = images + ((size_t)blockIdx.x * channels + tap / (WINDOW * WINDOW)) * side * side;
  columns[(size_t)blockIdx.x * DEPTH * PIXELS + i] =
      y >= 0 && y < side && x >= 0 && x < side ? plane[y * side + x] : 0;
}

// A block makes 32 filters by 64 pixels of one image, from tiles in shared memory.
extern "C" __global__ void multiply(float* out, const float*, const float* weights, int batch, int channels,
                                    int side, int window, int pad, int stride, int filters,
                                    const float* columns) {
  __shared__ float ws[32][16], cs[16][64];
  const int x = threadIdx.x, y = threadIdx.y, pixel = blockIdx.y * 64 + x, top = blockIdx.z * 32;
  columns += (size_t)blockIdx.x * DEPTH * PIXELS, out += (size_t)blockIdx.x * filters * PIXELS;
  float sums[8] = {};
  for (int first = 0; first < DEPTH; first += 16) {
    for (int i = 64 * y + x; i < 32 * 16; i += 256) {
      const int filter = top + i / 16, tap = first + i % 16;
      ws[i / 16][i % 16] = filter < filters && tap < DEPTH ? weights[filter * DEPTH + tap] : 0;
    }
    for (int i = y; i < 16; i += 4)
      cs[i][x] = pixel < PIXELS && first + i < DEPTH ? columns[(first + i) * PIXELS + pixel] : 0;
    __syncthreads();
    UNROLL for (int i = 0; i < 16; i++)
      UNROLL for (int f = 0; f < 8; f++) sums[f] += ws[8 * y + f][i] * cs[i][x];
    __syncthreads();
  }
  UNROLL for (int f = 0; f < 8; f++)
    if (const int filter = top + 8 * y + f; filter < filters && pixel < PIXELS)
      out[filter * PIXELS + pixel] = sums[f];
}
