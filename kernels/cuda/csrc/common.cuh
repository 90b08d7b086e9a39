// Arithmetic, conversions and memory accesses that every kernel uses. Nothing here needs a toolkit header.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__
#define CONSTANT __host__ __device__ constexpr
#define KERNEL extern "C" __global__ void
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

constexpr u32 ALL_LANES = 0xffffffff;

CONSTANT int divide_up(int a, int b) { return (a + b - 1) / b; }
CONSTANT int round_up(int a, int b) { return divide_up(a, b) * b; }
CONSTANT int least(int a, int b) { return a < b ? a : b; }
CONSTANT int most(int a, int b) { return a > b ? a : b; }
CONSTANT int log2_up(int a) { return a <= 1 ? 0 : 1 + log2_up(divide_up(a, 2)); }

INLINE u64 now_ns() {
  u64 ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns)::"memory");
  return ns;
}

struct Half {
  u16 bits;
  Half() = default;
  // A value beyond f16's range becomes its largest, not infinity.
  INLINE Half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(fminf(fmaxf(x, -65504.f), 65504.f))); }
};

// The two f16 values in a word.
INLINE float2 halves(u32 word) {
  float2 x;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(x.x), "=f"(x.y) : "r"(word));
  return x;
}

// What one instruction loads or stores.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};
using Words = Pack<u32, 4>;
using Quad = Pack<float, 4>;

// Sums and maxima over each run of LANES neighbouring lanes. Every lane gets the result.
template <int LANES = 32>
INLINE float lane_sum(float x) {
  UNROLL for (int step = 1; step < LANES; step *= 2) x += __shfl_xor_sync(ALL_LANES, x, step);
  return x;
}
template <int LANES = 32>
INLINE float lane_max(float x) {
  UNROLL for (int step = 1; step < LANES; step *= 2) x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, step));
  return x;
}

// The loads below are volatile so that they are issued where they are written: before a wait, not after it.
// The assembler may still move a read-only load past a wait, unless a branch lies between them.

// Weights are read once a token, so they pass L1 by. They stay in L2, are first to leave it, or have already
// been copied to shared memory. A step's warp loads half a line of each row, so L2 is told to fetch whole lines.
enum Route { CACHED, EVICTED, IN_SHARED };

template <Route ROUTE>
INLINE Words load_streaming(const void* from) {
  if constexpr (ROUTE == IN_SHARED) return *(const Words*)from;
  Words w;
#if __CUDA_ARCH__ >= 800
  if constexpr (ROUTE == EVICTED) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3]) : "l"(from), "l"(policy));
  } else
#endif
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3]) : "l"(from));
  return w;
}

#define DEFINE_LOAD(name, instruction)                                                           \
  template <class T>                                                                             \
  INLINE T name(const T* from) {                                                                 \
    union { T value; u32 w[(sizeof(T) + 3) / 4]; } u;                                            \
    if constexpr (sizeof(T) == 2)                                                                \
      asm volatile(instruction ".u16 %0, [%1];" : "=r"(u.w[0]) : "l"(from) : "memory");          \
    else if constexpr (sizeof(T) == 4)                                                           \
      asm volatile(instruction ".u32 %0, [%1];" : "=r"(u.w[0]) : "l"(from) : "memory");          \
    else if constexpr (sizeof(T) == 8)                                                           \
      asm volatile(instruction ".v2.u32 {%0, %1}, [%2];"                                         \
                   : "=r"(u.w[0]), "=r"(u.w[1]) : "l"(from) : "memory");                         \
    else                                                                                         \
      UNROLL for (int i = 0; i < sizeof(T) / 4; i += 4)                                          \
        asm volatile(instruction ".v4.u32 {%0, %1, %2, %3}, [%4];"                               \
                     : "=r"(u.w[i]), "=r"(u.w[i + 1]), "=r"(u.w[i + 2]), "=r"(u.w[i + 3])        \
                     : "l"((const u32*)from + i) : "memory");                                    \
    return u.value;                                                                              \
  }

DEFINE_LOAD(load_constant, "ld.global.nc")        // for what no kernel writes
DEFINE_LOAD(load_fresh, "ld.relaxed.gpu.global")  // for what other blocks write: never a stale copy from L1

// The whole block asks L2 to fetch `bytes`, a multiple of 16, and does not wait for them.
template <bool BULK>
INLINE void prefetch(const void* from, int bytes) {
  if constexpr (BULK) {  // sm_90's copy engine takes the whole range in one instruction
    if (threadIdx.x == blockDim.x - 1 && bytes > 0)
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
  } else {
    NO_UNROLL for (int at = threadIdx.x * 128; at < bytes; at += blockDim.x * 128)
      asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)from + at));
  }
}

// The block's dynamic shared memory, which each stage lays out in its own way.
template <class Layout>
INLINE Layout& shared_as() {
  extern __shared__ Words shared_memory[];
  return *(Layout*)shared_memory;
}

// Tells the host how much of it a kernel needs.
#define SHARED_BYTES(kernel, ...) extern "C" { __device__ int kernel##_shared_bytes = __VA_ARGS__; }
