// How a stage gets its input from the one before. This is all that differs between the two designs.
//
// In the graph, a stage is a kernel. With dependent launch it starts early, loads its first weights, and
// only then waits for the kernel before it.
//
// In the persistent kernel nothing waits for a whole stage. The two lowest bits of every value hold a tag
// that changes with each write, so a reader polls the very words it needs, and no fence is wanted. A box
// cannot be overwritten too soon, because its next contents depend on every block that reads it.
#pragma once
#include "model.cuh"

// An activation's box is an offset in `m.mail`. STREAM_BOX holds the residual stream between layers. In the
// persistent kernel FINAL_BOX holds it after the last one.
INLINE float* mailbox(const Model& m, int box) { return m.mail + box; }

// What a thread knows of the forward pass that it is in.
struct Pass {
  int position = 0, number = 0;
  u32 arrivals = 0;
  bool failed = false;

  // Tags run 1, 2, 3, so that a box which was never written matches none.
  INLINE u32 tag(const Model& m, int layer) const { return (number * (int)m.layers + layer) % 3 + 1; }
  INLINE u32 final_tag() const { return number + 1; }
};

constexpr u32 PATIENCE_NS = 500000000, LONGEST_ROUND_NS = 2000000;

// Every wait is bounded. One that runs out raises a flag that ends all the others, and the host is told.
// A round of tries that took longer than it can was interrupted by another program, whose time is not counted.
template <class Ready>
INLINE void spin_until(const Model& m, Pass& pass, Ready ready) {
  u32 waited = 0, last = 0;
  NO_UNROLL for (int tries = 1; !ready() && !pass.failed; tries++) {
    if (tries % 512) continue;
    const u32 now = now_ns();
    waited += min(now - last, LONGEST_ROUND_NS), last = now;
    if (waited > PATIENCE_NS) atomicExch(&m.control->failed, 1);
    pass.failed = load_fresh(&m.control->failed);
  }
}

INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  if (DEPENDENT_LAUNCH) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Called once a stage has asked for everything that does not depend on the stage before.
INLINE void await_previous() {
#if __CUDA_ARCH__ >= 900
  if (DEPENDENT_LAUNCH) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  let_next_kernel_start();
  if constexpr (PERSISTENT) __syncthreads();  // the last stage has finished with shared memory
}

INLINE void publish(float* to, float value, u32 tag) {
  u32 bits = PERSISTENT ? __float_as_uint(value) & ~3u | tag : __float_as_uint(value);
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(bits) : "memory");
}

INLINE float untagged(float value) {  // or the result would depend on the tag
  return PERSISTENT ? __uint_as_float(__float_as_uint(value) & ~3u) : value;
}

// `value` was read from a box without a wait. It is read again if that was too soon.
INLINE float confirm(const Model& m, Pass& pass, const float* from, u32 tag, float value) {
  auto is_new = [&] { return (__float_as_uint(value) & 3) == tag; };
  if (PERSISTENT && !is_new()) spin_until(m, pass, [&] { return value = load_fresh(from), is_new(); });
  return untagged(value);
}

// Of the COUNT values in `box`, gets packs number first, first + stride, and so on. The rest are zeros.
template <int COUNT, int WIDTH, int N>
INLINE void receive(const Model& m, Pass& pass, const float* box, u32 tag, int first, int stride,
                    Pack<float, WIDTH> (&packs)[N]) {
  bool wanted[N];
  UNROLL for (int i = 0; i < N; i++) packs[i] = {}, wanted[i] = (first + i * stride) * WIDTH < COUNT;
  spin_until(m, pass, [&] {
    UNROLL for (int i = 0; i < N; i++)
      if (wanted[i]) packs[i] = load_fresh((const Pack<float, WIDTH>*)box + first + i * stride);
    bool complete = true;
    UNROLL for (int i = 0; PERSISTENT && i < N; i++) {
      u32 stale = 0;
      UNROLL for (int j = 0; j < WIDTH; j++)
        if (COUNT % WIDTH == 0 || (first + i * stride) * WIDTH + j < COUNT)
          stale |= __float_as_uint(packs[i].at[j]) ^ tag;
      wanted[i] &= (stale & 3) != 0;
      complete &= !wanted[i];
    }
    return complete;
  });
  UNROLL for (int i = 0; i < N; i++) UNROLL for (float& value : packs[i].at) value = untagged(value);
}

// The persistent kernel's meeting of all blocks, with everything written before it visible after it.
INLINE void grid_barrier(const Model& m, Pass& pass) {
  pass.arrivals += GRID;
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(&m.control->arrivals) : "memory");
    spin_until(m, pass, [&] {
      u32 seen;
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(&m.control->arrivals) : "memory");
      return seen >= pass.arrivals;
    });
  }
  __syncthreads();
}

// A stage's time runs from when the first block has its input until the next stage's first block has.
// The last warp takes the stamp, since it has the least to do.
INLINE void stamp(const Model& m, int number) {
  if (STAMPS && blockIdx.x == 0 && threadIdx.x == THREADS - 32) m.stamps[number] = now_ns();
}
