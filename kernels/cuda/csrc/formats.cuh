// How weights lie in memory, and how one lane multiplies a chunk of them: one 16-byte load, with its scale.
//
// A format has WIDTH columns a chunk, and:
//   Chunk, load     the weights in registers
//   Staged, stage   the input vector in shared memory, put there four columns at a time
//   Input, take     a chunk's columns of it in registers
//   dot, expand     the product, and the weights as floats
//   as_halves       four of them as f16, for the tensor cores
// Rows are padded with zeros to 32 columns. packing.py writes these layouts.
#pragma once
#include "tensor_cores.cuh"

// A chunk's input is PIECES loads of 16 bytes. Piece p of every chunk lies in plane p, so that neighbouring
// lanes read neighbouring banks; the padding keeps writers of different planes apart too.
template <int CHUNKS, int PIECES>
using Planes = Words[PIECES][round_up(CHUNKS, 8) + 8 / PIECES];

enum FloatKind { FLOAT32, FLOAT16, BFLOAT16 };

template <FloatKind KIND>
struct FloatFormat {
  static constexpr int WIDTH = KIND == FLOAT32 ? 4 : 8, PIECES = WIDTH / 4;
  static CONSTANT int row_bytes(int chunks) { return 16 * chunks; }

  using Chunk = Words;
  template <int CHUNKS, Route ROUTE>
  static INLINE Chunk load(const char* row, int chunk) { return load_streaming<ROUTE>(row + 16 * chunk); }

  static INLINE void expand(const Chunk& chunk, float (&weights)[WIDTH]) {
    UNROLL for (int i = 0; i < 4; i++) {
      u32 word = chunk.at[i];
      if constexpr (KIND == FLOAT32) weights[i] = __uint_as_float(word);
      else if constexpr (KIND == FLOAT16) weights[2 * i] = halves(word).x, weights[2 * i + 1] = halves(word).y;
      else weights[2 * i] = __uint_as_float(word << 16), weights[2 * i + 1] = __uint_as_float(word & 0xffff0000);
    }
  }

  static INLINE uint2 as_halves(const Chunk& chunk, int quad) {
    if constexpr (KIND == FLOAT16) return {chunk.at[2 * quad], chunk.at[2 * quad + 1]};
    float weights[WIDTH];
    expand(chunk, weights);
    return {pair_of(weights[4 * quad], weights[4 * quad + 1]), pair_of(weights[4 * quad + 2], weights[4 * quad + 3])};
  }

  template <int CHUNKS>
  struct Staged { Planes<CHUNKS, PIECES> planes; };
  template <int CHUNKS>
  static INLINE void stage(Staged<CHUNKS>& to, int quad, Quad x) {
    if (quad < CHUNKS * PIECES) (Quad&)to.planes[quad % PIECES][quad / PIECES] = x;
  }

  struct Input { Quad quads[PIECES]; };
  template <int CHUNKS>
  static INLINE Input take(const Staged<CHUNKS>& from, int chunk) {
    Input x;
    UNROLL for (int p = 0; p < PIECES; p++) x.quads[p] = (const Quad&)from.planes[p][chunk];
    return x;
  }

  static INLINE float dot(const Chunk& chunk, const Input& x, float sum) {
    float weights[WIDTH];
    expand(chunk, weights);
    UNROLL for (int i = 0; i < WIDTH; i++) sum += weights[i] * x.quads[i / 4].at[i % 4];
    return sum;
  }
};

// Adds four signed bytes times four 16-bit integers, in two instructions.
INLINE int dot4(u32 bytes, u32 first_two, u32 last_two, int sum) {
  asm("dp2a.lo.s32.s32 %0, %1, %3, %0; dp2a.hi.s32.s32 %0, %2, %3, %0;"
      : "+&r"(sum) : "r"(first_two), "r"(last_two), "r"(bytes));
  return sum;
}

// Each of the four low nibbles of `choices` picks a byte of `a` and `b`. Unlike __byte_perm, it masks nothing.
INLINE u32 permute(u32 a, u32 b, u32 choices) {
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(choices));
  return a;
}

// Quantised weights stay integers: the input is rounded to 16 bits, which costs no measurable accuracy.
// A row holds each chunk's low four bits (or whole bytes), then their high bits, then the f16 scales.
// A weight is scale * (code - ZERO) + minimum; with a TABLE of 16 signed bytes, scale * TABLE[code].
template <int BITS, int ZERO, int GROUP, bool MINIMUM, u32... TABLE>
struct BlockFormat {
  static constexpr int WIDTH = BITS == 8 ? 16 : 32, PIECES = WIDTH / 8;
  static constexpr int HIGH_BITS = BITS == 8 ? 0 : BITS - 4;
  static constexpr int GROUPS = most(1, WIDTH / GROUP), SHARERS = most(1, GROUP / WIDTH);
  static constexpr int SCALE_BYTES = 2 * GROUPS * (1 + MINIMUM);
  static CONSTANT int row_bytes(int chunks) {
    return round_up((16 + 4 * HIGH_BITS) * chunks + SCALE_BYTES * chunks / SHARERS, 16);
  }

  struct Chunk {
    Words low;
    u32 high[most(1, HIGH_BITS)];
    u32 scales;  // one f16, or two: of two groups, or a scale and a minimum
  };
  template <int CHUNKS, Route ROUTE>
  static INLINE Chunk load(const char* row, int chunk) {
    Chunk w = {load_streaming<ROUTE>(row + 16 * chunk)};
    auto word = [](const u32* from) { return ROUTE == IN_SHARED ? *from : load_constant(from); };
    const u32* high = (const u32*)(row + 16 * CHUNKS);
    UNROLL for (int i = 0; i < HIGH_BITS; i++) w.high[i] = word(high + chunk * HIGH_BITS + i);
    const u32* scales = high + HIGH_BITS * CHUNKS;
    if constexpr (SCALE_BYTES == 4) w.scales = word(scales + chunk);
    else if constexpr (ROUTE == IN_SHARED) w.scales = ((const u16*)scales)[chunk / SHARERS];
    else asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(w.scales) : "l"((const u16*)scales + chunk / SHARERS));
    return w;
  }

  // Columns 4 * quad to 4 * quad + 3, a signed byte each.
  static INLINE u32 codes(const Chunk& w, int quad) {
    if constexpr (BITS == 8) return w.low.at[quad];
    u32 bytes = w.low.at[quad % 4] >> quad / 4 * 4 & 0x0f0f0f0f;
    if constexpr (BITS == 5) bytes |= (w.high[0] >> quad & 0x01010101) << 4;
    if constexpr (BITS == 6) bytes |= (w.high[quad / 4] >> quad % 4 * 2 & 0x03030303) << 4;
    if constexpr (sizeof...(TABLE) > 0) {
      // A byte permutation looks four nibbles up in eight entries, and their bit 3 picks between two such tables.
      // The two quads that share a word also share these look-ups.
      constexpr u32 table[] = {TABLE...};
      const u32 word = w.low.at[quad % 4], within = word & 0x77777777, which = 0x32103210 | (word & 0x88888888) >> 1;
      auto look_up = [&](int shift) {
        return permute(permute(table[0], table[1], within >> shift), permute(table[2], table[3], within >> shift), which >> shift);
      };
      bytes = permute(look_up(0), look_up(16), quad < 4 ? 0x6420 : 0x7531);
    }
    return bytes;
  }

  static INLINE void expand(const Chunk& w, float (&weights)[WIDTH]) {
    float2 scales = halves(w.scales);
    UNROLL for (int i = 0; i < WIDTH; i++) {
      int level = (signed char)(codes(w, i / 4) >> i % 4 * 8) - ZERO;
      weights[i] = (i < GROUP ? scales.x : scales.y) * level + (MINIMUM ? scales.y : 0);
    }
  }

  // Converting integers is slow. But a byte behind 0x64 is already the f16 for 1024 plus that byte.
  static INLINE uint2 as_halves(const Chunk& w, int quad) {
    constexpr bool SIGNED = BITS == 8 || sizeof...(TABLE) > 0;
    constexpr u32 OFFSET = 0x10001 * (0x6400 + ZERO + 128 * SIGNED);
    const u32 bytes = codes(w, quad) ^ (SIGNED ? 0x80808080 : 0);
    const u32 scale = permute(w.scales, 0, 4 * quad < GROUP ? 0x1010 : 0x3232), minimum = MINIMUM ? permute(w.scales, 0, 0x3232) : 0;
    auto pair = [&](u32 choices) {
      u32 word = permute(bytes, 0x64, choices);
      asm("sub.f16x2 %0, %0, %1; fma.rn.f16x2 %0, %0, %2, %3;" : "+&r"(word) : "r"(OFFSET), "r"(scale), "r"(minimum));
      return word;
    };
    return {pair(0x4140), pair(0x4342)};
  }

  template <int CHUNKS>
  struct Staged {
    Planes<CHUNKS, PIECES> planes;
    float steps[CHUNKS];
  };
  template <int CHUNKS>
  static INLINE void stage(Staged<CHUNKS>& to, int quad, Quad x) {
    constexpr int QUADS = WIDTH / 4;
    constexpr float ROUNDER = 12582912;  // adding 1.5 * 2^23 leaves the nearest integer in the low bits
    float peak = fmaxf(fmaxf(fabsf(x.at[0]), fabsf(x.at[1])), fmaxf(fabsf(x.at[2]), fabsf(x.at[3])));
    peak = fmaxf(lane_max<QUADS>(peak), 1e-30f);
    float stretch = __fdividef(32000, peak);
    u32 rounded[4];
    UNROLL for (int i = 0; i < 4; i++) rounded[i] = __float_as_uint(x.at[i] * stretch + ROUNDER);
    if (quad >= CHUNKS * QUADS) return;
    uint2* piece = (uint2*)&to.planes[quad % QUADS / 2][quad / QUADS];
    piece[quad % 2] = {__byte_perm(rounded[0], rounded[1], 0x5410), __byte_perm(rounded[2], rounded[3], 0x5410)};
    if (quad % QUADS == 0) to.steps[quad / QUADS] = peak * (1.f / 32000);
  }

  struct Input {
    Words pairs[PIECES];
    int totals[GROUPS];  // of each group's integers: what ZERO and the minimum multiply
    float step;

    INLINE int add(u32 bytes, int quad, int sum) const {
      return dot4(bytes, pairs[quad / 2].at[quad % 2 * 2], pairs[quad / 2].at[quad % 2 * 2 + 1], sum);
    }
  };
  template <int CHUNKS>
  static INLINE Input take(const Staged<CHUNKS>& from, int chunk) {
    Input x = {};
    UNROLL for (int p = 0; p < PIECES; p++) x.pairs[p] = from.planes[p][chunk];
    UNROLL for (int quad = 0; quad < WIDTH / 4; quad++)
      x.totals[4 * quad / GROUP] = x.add(0x01010101, quad, x.totals[4 * quad / GROUP]);
    x.step = from.steps[chunk];
    return x;
  }

  static INLINE float dot(const Chunk& w, const Input& x, float sum) {
    int dots[GROUPS];
    UNROLL for (int group = 0; group < GROUPS; group++) dots[group] = -ZERO * x.totals[group];
    UNROLL for (int quad = 0; quad < WIDTH / 4; quad++)
      dots[4 * quad / GROUP] = x.add(codes(w, quad), quad, dots[4 * quad / GROUP]);
    float2 scales = halves(w.scales);
    float scaled = scales.x * dots[0];
    if constexpr (GROUPS == 2) scaled += scales.y * dots[1];
    if constexpr (MINIMUM) scaled += scales.y * x.totals[0];
    return sum + scaled * x.step;
  }
};

// A row of COLUMNS columns in a format.
template <class Format, int COLUMNS>
struct Row {
  static constexpr int PADDED = round_up(COLUMNS, 32), CHUNKS = PADDED / Format::WIDTH;
  static constexpr int BYTES = Format::row_bytes(CHUNKS);

  static INLINE void expand(const char* matrix, int row, int chunk, float (&weights)[Format::WIDTH]) {
    Format::expand(Format::template load<CHUNKS, CACHED>(matrix + (u64)row * BYTES, chunk), weights);
  }
};
