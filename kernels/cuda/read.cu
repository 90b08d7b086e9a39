// Reads memory and does nothing with it: the speed that no decoding kernel can beat.
#include "common.cuh"

KERNEL read_all(const Words* data, u64 count, int laps, u32* sink) {
  constexpr int IN_FLIGHT = 8;
  u32 folded = 0;
  for (int lap = 0; lap < laps; lap++)
    for (u64 first = (u64)blockIdx.x * blockDim.x * IN_FLIGHT + threadIdx.x; first < count;
         first += (u64)gridDim.x * blockDim.x * IN_FLIGHT) {
      Words loaded[IN_FLIGHT] = {};
      UNROLL for (int i = 0; i < IN_FLIGHT; i++)
        if (first + i * blockDim.x < count) loaded[i] = load_streaming<CACHED>(data + first + i * blockDim.x);
      UNROLL for (const Words& w : loaded) folded += w.at[0] ^ w.at[1] ^ w.at[2] ^ w.at[3];
    }
  if (folded == 0x5eed5eed) *sink = folded;  // or the compiler could drop the loads
}
