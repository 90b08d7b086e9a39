// Generated for the shape, so every index is a constant. The padded image and the filters go to shared
// memory, and a thread makes RUN adjacent pixels for EACH filters: one read of a strip of the image serves
// the whole width of the window. A small batch gets thinner threads and more blocks. With a stride, long
// strips would begin in the same few banks, so runs stay short.
//
// lab: define CHANNELS = channels
// lab: define SIDE = side
// lab: define WINDOW = window
// lab: define PAD = pad
// lab: define STRIDE = stride
// lab: define FILTERS = filters
// lab: define OUT = (side + 2 * pad - window) // stride + 1
// lab: define LOAD = batch * filters * OUT * OUT // multiprocessors
// lab: define HEAVY = LOAD > (20000 if channels > 8 else 40000)
// lab: define RUN = 8 if HEAVY and stride == 1 else 4
// lab: define EACH = 8 if HEAVY else 4 if LOAD > 1500 else 2 if LOAD > 400 else 1
// lab: define GROUPS = 4 if LOAD > 1500 else 2
// lab: define MOST_THREADS = 256 if stride == 1 else 128
// lab: tune RUN = 4, 8
// lab: tune EACH = 1, 2, 4, 8
// lab: tune GROUPS = 1, 2, 4, 8
// lab: tune MOST_THREADS = 128, 256
// lab: define RUNS = ceil(OUT / RUN)
// lab: define BAND = clamp(MOST_THREADS // (GROUPS * RUNS), 1, OUT)
// lab: define HIGH = (BAND - 1) * stride + window
// lab: define WIDE = 4 * ceil(((RUNS * RUN - 1) * stride + window) / 4)
// lab: define PITCH = WIDE + ((RUNS * RUN - WIDE) % 32 if stride == 1 else 0)
// lab: define A_CHANNEL = HIGH * PITCH + window * window * (GROUPS * EACH + 4)
// lab: define CHUNK = clamp(11000 // A_CHANNEL, 1, channels)
// lab: require = RUNS * BAND * GROUPS <= 1024 and A_CHANNEL <= 12000
// lab: block = RUNS * BAND * GROUPS
// lab: grid = batch, ceil(OUT / BAND), ceil(filters / (GROUPS * EACH))
// lab: load = 4, 4
// lab: store = (16, 4 * RUN) if OUT % 4 == 0 else (4, 4 * RUN)
#include "lab.cuh"

constexpr int THREADS = RUNS * BAND * GROUPS, TAPS = WINDOW * WINDOW, DEPTH = CHANNELS * TAPS;
constexpr int SHARE = GROUPS * EACH;  // filters in a block
constexpr int STRIP = ((RUN - 1) * STRIDE + WINDOW + 3) / 4, PACK = EACH < 4 ? EACH : 4;

// Deals a table's cells out to the block. A thread's cells lie at constant distances, so that finding them
// takes next to no instructions: with a division for each, copying would take a fifth of the kernel's time.
template <int rows, int columns>
struct Table {
  static constexpr int ACROSS = columns < THREADS ? columns : THREADS, DOWN = THREADS / ACROSS;
  static constexpr int TALL = (rows + DOWN - 1) / DOWN, CELLS = (columns + ACROSS - 1) / ACROSS * TALL;

  // Calls visit(n, row, column) for cell n of this thread's CELLS, where it has one.
  template <class Visit>
  static INLINE void deal(Visit visit) {
    const int row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS;
    UNROLL for (int n = 0; n < CELLS; n++)
      if (const int y = row + n % TALL * DOWN, x = column + n / TALL * ACROSS; row < DOWN && y < rows && x < columns)
        visit(n, y, x);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, THREADS < 128 ? 4 : THREADS <= 256 ? 512 / THREADS : 1)
    conv(float* out, const float* __restrict__ images, const float* __restrict__ weights) {
  __shared__ Floats<4> image[CHUNK][HIGH][PITCH / 4];  // a line's banks follow on from the last line's
  __shared__ Floats<PACK> taps[CHUNK * TAPS][SHARE / PACK + 1];  // one spare, against bank conflicts
  const unsigned t = threadIdx.x, run = t % RUNS, line = t / RUNS % BAND, group = t / (RUNS * BAND);
  __builtin_assume(t < THREADS);
  const unsigned top = blockIdx.y * BAND, first_filter = blockIdx.z * SHARE;
  auto has_filter = [&](int filter) { return FILTERS % SHARE == 0 || first_filter + filter < FILTERS; };
  images += (size_t)blockIdx.x * CHANNELS * SIDE * SIDE, weights += first_filter * DEPTH;
  float sums[EACH][RUN] = {};

  for (int first = 0; first < CHANNELS; first += CHUNK) {
    if (first) __syncthreads();
    // Every load is under way before the first store, so that the block waits for memory only once.
    using Filters = Table<SHARE / PACK, CHUNK * TAPS>;
    using Image = Table<CHUNK, HIGH * WIDE>;
    Floats<PACK> packs[Filters::CELLS];
    float pixels[Image::CELLS];
    Filters::deal([&](int n, int pack, int tap) {
      UNROLL for (int f = 0; f < PACK; f++) {
        const int filter = pack * PACK + f, depth = first * TAPS + tap;
        packs[n].at[f] = has_filter(filter) && depth < DEPTH ? weights[filter * DEPTH + depth] : 0;
      }
    });
    Image::deal([&](int n, int channel, unsigned place) {
      const unsigned y = top * STRIDE + place / WIDE - PAD, x = place % WIDE - PAD;  // below 0 is far above
      const float* from = images + (int)(y * SIDE + x) + (first + channel) * SIDE * SIDE;
      pixels[n] = first + channel < CHANNELS && y < SIDE && x < SIDE ? *from : 0;
    });
    Filters::deal([&](int n, int pack, int tap) { taps[tap][pack] = packs[n]; });
    Image::deal([&](int n, int channel, unsigned place) {
      ((float*)image[channel][place / WIDE])[place % WIDE] = pixels[n];
    });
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

  if (OUT % BAND && top + line >= OUT) return;
  constexpr int WIDTH = OUT % 4 == 0 ? 4 : 1;
  out += (((size_t)blockIdx.x * FILTERS + first_filter + group * EACH) * OUT + top + line) * OUT + run * RUN;
  UNROLL for (int f = 0; f < EACH; f++)
    UNROLL for (int p = 0; p < RUN; p += WIDTH) {
      Floats<WIDTH> pack;
      UNROLL for (int i = 0; i < WIDTH; i++) pack.at[i] = sums[f][p + i];
      if (has_filter(group * EACH + f) && run * RUN + p < OUT) *(Floats<WIDTH>*)(out + f * OUT * OUT + p) = pack;
    }
}
