// Finds the step of the timer that stamps the stages: 32 ns on some GPUs, and a microsecond on others.
#include "common.cuh"

constexpr int STEPS = 64;

KERNEL timer_tick(u64* tick_ns) {
  u64 smallest = ~0ull, last = now_ns();
  for (int steps = 0; steps < STEPS;)
    if (const u64 now = now_ns(); now != last) smallest = min(smallest, now - last), last = now, steps++;
  *tick_ns = smallest;
}
