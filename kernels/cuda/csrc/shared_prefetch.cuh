// A block's rows of one matrix in shared memory. sm_90's copy engine fills it a whole layer ahead, so a stage
// of a small model never waits for weights, and its polls never queue behind them.
#pragma once
#include "sync.cuh"

// On sm_120 a copy to `shared::cluster` becomes a call into the driver, which reserves gigabytes for its stack.
// `shared::cta` came with CUDA 12.8, and so did that architecture.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define OWN_SHARED "shared::cta"
#else
#define OWN_SHARED "shared::cluster"
#endif

template <class Matmul>
struct alignas(128) SharedPrefetch {
  char rows[Matmul::MOST_ROWS * Matmul::Layout::BYTES];
  u64 barrier;  // which changes phase each time that a copy has landed

  static INLINE u32 address(const void* shared) { return __cvta_generic_to_shared(shared); }
  static INLINE int first() { return Matmul::first_row(blockIdx.x); }
  static INLINE u32 bytes() { return (Matmul::first_row(blockIdx.x + 1) - first()) * Matmul::Layout::BYTES; }
  static INLINE bool is_filler() { return threadIdx.x == THREADS - 1 && bytes(); }

  INLINE void open(const char* matrix) {
    if (is_filler())
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(address(&barrier)) : "memory");
    fill(matrix);
    __syncthreads();
  }

  // Every thread must have read the rows before, and then passed a barrier.
  INLINE void fill(const char* matrix) {
    if (!is_filler()) return;
    asm volatile(
        "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
        " mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
        " cp.async.bulk." OWN_SHARED ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%2], [%3], %1, [%0], policy;}"
        ::"r"(address(&barrier)), "r"(bytes()), "r"(address(rows)), "l"(matrix + (u64)first() * Matmul::Layout::BYTES)
        : "memory");
  }

  // The rows of fill number `count`, from 0.
  INLINE const char* await(const Model& m, u32 count) const {
    Pass patient;  // A copy must land even after some other wait has failed.
    if (bytes()) spin_until(m, patient, [&] {
      u32 landed;
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(landed) : "r"(address(&barrier)), "r"(count % 2) : "memory");
      return landed != 0;
    });
    return rows;
  }
};
