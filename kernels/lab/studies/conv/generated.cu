// Generated for the shape, so every index is a constant. The padded image and the filters go to shared
// memory, and a thread makes RUN adjacent pixels for EACH filters: one read of a strip of the image serves
// the whole width of the window. A small batch gets thinner threads and more blocks.
//
// lab: define CHANNELS = channels
// lab: define SIDE = side
// lab: define WINDOW = window
// lab: define PAD = pad
// lab: define STRIDE = stride
// lab: define FILTERS = filters
// lab: define OUT = (side + 2 * pad - window) // stride + 1
// lab: define LOAD = batch * filters * OUT * OUT // multiprocessors
// lab: define RUN = 8 if LOAD > 12000 else 4
// lab: define EACH = 8 if LOAD > 12000 else 4 if LOAD > 1500 else 2 if LOAD > 400 else 1
// lab: define GROUPS = 4 if LOAD > 1500 else 2
// lab: tune RUN = 4, 8
// lab: tune EACH = 1, 2, 4, 8
// lab: tune GROUPS = 1, 2, 4, 8
// lab: define RUNS = ceil(OUT / RUN)
// lab: define BAND = clamp(256 // (GROUPS * RUNS), 1, OUT)
// lab: define HIGH = (BAND - 1) * stride + window
// lab: define PITCH = 4 * ceil(((RUNS * RUN - 1) * stride + window) / 4)
// lab: define A_CHANNEL = HIGH * PITCH + window * window * (GROUPS * EACH + 4)
// lab: define CHUNK = clamp(8192 // A_CHANNEL, 1, channels)
// lab: require = RUNS * BAND * GROUPS <= 1024 and A_CHANNEL <= 12000
// lab: block = RUNS * BAND * GROUPS
// lab: grid = batch, ceil(OUT / BAND), ceil(filters / (GROUPS * EACH))
// lab: load = 4, 4
// lab: store = (16, 4 * RUN) if OUT % 4 == 0 else (4, 4 * RUN)
#include "lab.cuh"

constexpr unsigned THREADS = RUNS * BAND * GROUPS, TAPS = WINDOW * WINDOW, SHARE = GROUPS * EACH;
constexpr int STRIP = ((RUN - 1) * STRIDE + WINDOW + 3) / 4, PACK = EACH < 4 ? EACH : 4;

extern "C" __global__ void __launch_bounds__(THREADS, THREADS < 128 ? 4 : THREADS <= 256 ? 512 / THREADS : 1)
    conv(float* out, const float* __restrict__ images, const float* __restrict__ weights) {
  __shared__ Floats<4> image[CHUNK][HIGH][PITCH / 4];
  __shared__ Floats<PACK> taps[CHUNK * TAPS][SHARE / PACK + 1];  // one spare, against bank conflicts
  const unsigned t = threadIdx.x, run = t % RUNS, line = t / RUNS % BAND, group = t / (RUNS * BAND);
  __builtin_assume(t < THREADS);
  const unsigned top = blockIdx.y * BAND, first_filter = blockIdx.z * SHARE;
  images += (size_t)blockIdx.x * CHANNELS * SIDE * SIDE;
  float sums[EACH][RUN] = {};

  for (unsigned first = 0; first < CHANNELS; first += CHUNK) {
    if (first) __syncthreads();
    constexpr unsigned PIXELS = CHUNK * HIGH * PITCH, WEIGHTS = CHUNK * TAPS * SHARE;
#pragma unroll 32
    for (unsigned n = 0; n < (PIXELS + THREADS - 1) / THREADS; n++) {
      const unsigned i = t + n * THREADS, channel = first + i / (HIGH * PITCH);
      const unsigned y = top * STRIDE + i / PITCH % HIGH - PAD, x = i % PITCH - PAD;  // below 0 is far above
      const float value =
          channel < CHANNELS && y < SIDE && x < SIDE ? images[(channel * SIDE + y) * SIDE + x] : 0;
      if (i < PIXELS) ((float*)image)[i] = value;
    }
#pragma unroll 32
    for (unsigned n = 0; n < (WEIGHTS + THREADS - 1) / THREADS; n++) {
      const unsigned i = t + n * THREADS, f = i / (CHUNK * TAPS), tap = i % (CHUNK * TAPS);
      const bool there = first_filter + f < FILTERS && first * TAPS + tap < CHANNELS * TAPS;
      const float value = there ? weights[((first_filter + f) * CHANNELS + first) * TAPS + tap] : 0;
      if (i < WEIGHTS) ((float*)taps[tap])[f] = value;
    }
    __syncthreads();

#pragma unroll 1
    for (int channel = 0; channel < CHUNK; channel++)
      UNROLL for (int y = 0; y < WINDOW; y++) {
        Floats<4> strip[STRIP];
        UNROLL for (int i = 0; i < STRIP; i++)
          strip[i] = image[channel][line * STRIDE + y][run * RUN * STRIDE / 4 + i];
        UNROLL for (int x = 0; x < WINDOW; x++)
          UNROLL for (int pack = 0; pack < EACH / PACK; pack++) {
            const Floats<PACK> w = taps[channel * TAPS + y * WINDOW + x][group * (EACH / PACK) + pack];
            UNROLL for (int f = 0; f < PACK; f++)
              UNROLL for (int p = 0; p < RUN; p++)
                sums[pack * PACK + f][p] += w.at[f] * strip[(p * STRIDE + x) / 4].at[(p * STRIDE + x) % 4];
          }
      }
  }

  constexpr int WIDTH = OUT % 4 == 0 ? 4 : 1;
  UNROLL for (int f = 0; f < EACH; f++) {
    const unsigned filter = first_filter + group * EACH + f;
    float* row = out + (((size_t)blockIdx.x * FILTERS + filter) * OUT + top + line) * OUT;
    UNROLL for (int p = 0; p < RUN; p += WIDTH) {
      Floats<WIDTH> pack;
      UNROLL for (int i = 0; i < WIDTH; i++) pack.at[i] = sums[f][p + i];
      if (filter < FILTERS && top + line < OUT && run * RUN + p < OUT)
        *(Floats<WIDTH>*)(row + run * RUN + p) = pack;
    }
  }
}
