// What the lab's kernels share. Yours may include it too. Nothing here needs a toolkit header.
// Its names are in lower case, because a kernel's own parameters are macros.
#pragma once

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

// n floats that are loaded and stored by one instruction.
template <int n>
struct alignas(4 * n) Floats {
  float at[n];
};

// For data that is read once: it leaves the caches first, and what is read again stays.
INLINE Floats<1> load_once(const Floats<1>* from) { return {__ldcs(from->at)}; }
INLINE Floats<4> load_once(const Floats<4>* from) {
  const float4 v = __ldcs((const float4*)from);
  return {v.x, v.y, v.z, v.w};
}

// The sum over a warp, in every lane. With `apart`, over the lanes that are multiples of that apart.
INLINE float warp_sum(float value, int apart = 1) {
  UNROLL for (int step = 16; step >= apart; step /= 2) value += __shfl_xor_sync(0xffffffff, value, step);
  return value;
}

// The sum over the threads = blockDim.x threads that share a threadIdx.y, in each of them. The whole block
// must call it. Two calls with no barrier between them need different turns.
template <int threads, int turn = 0>
INLINE float row_sum(float value) {
  value = warp_sum(value);
  if constexpr (threads > 32) {
    constexpr int warps = threads / 32;
    __shared__ float of_warp[32];
    const int lane = threadIdx.x % 32;
    if (lane == 0) of_warp[threadIdx.y * warps + threadIdx.x / 32] = value;
    __syncthreads();
    value = warp_sum(lane < warps ? of_warp[threadIdx.y * warps + lane] : 0);
  }
  return value;
}

// The f16 value in the low 16 bits.
INLINE float from_f16(unsigned bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
  return value;
}

// The e4m3 value in the low 8 bits: moved to where an f16 has its fields, it is 256 times too small.
INLINE float from_fp8(unsigned bits) { return 256 * from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7); }

// Starts a copy to shared memory that passes through no register. Before sm_80 it is a plain copy.
template <int n>
INLINE void copy_async(Floats<n>* to, const Floats<n>* from) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = __cvta_generic_to_shared(to);
  if constexpr (n == 4)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address), "l"(from) : "memory");
#else
  *to = *from;
#endif
}

// Closes this thread's batch of copies, and waits until at most unfinished batches are under way.
template <int unfinished>
INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(unfinished) : "memory");
#endif
}
