// Holds the stream until the host has queued the whole of the next stage. The time spent here is the GPU
// waiting for launches; the time from here to the next gate is the stage with no gaps in it.
#include "common.cuh"

constexpr u64 PATIENCE_NS = 20000000;

KERNEL gate(const volatile int* opened, int number, ulonglong2* times) {
  const u64 reached = now_ns();
  while (*opened <= number && now_ns() - reached < PATIENCE_NS) {}
  times[number] = {reached, now_ns()};
}
