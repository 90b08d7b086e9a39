// Reads memory and does nothing with it: the speed that no decoding kernel can beat.
#include "common.cuh"

constexpr int IN_FLIGHT = 8;  // loads a thread. A piece is that many for each thread of a block.

INLINE u32 read_piece(const Words* data, u64 count, u64 piece) {
  const u64 first = piece * blockDim.x * IN_FLIGHT + threadIdx.x;
  Words loaded[IN_FLIGHT] = {};
  UNROLL for (int i = 0; i < IN_FLIGHT; i++)
    if (first + i * blockDim.x < count) loaded[i] = load_streaming<CACHED>(data + first + i * blockDim.x);
  u32 folded = 0;
  UNROLL for (const Words& w : loaded) folded += w.at[0] ^ w.at[1] ^ w.at[2] ^ w.at[3];
  return folded;
}

INLINE void keep(u32 folded, u32* sink) {
  if (folded == 0x5eed5eed) *sink = folded;  // or the compiler could drop the loads
}

// A few blocks that stay, and take piece after piece.
KERNEL read_all(const Words* data, u64 count, int laps, u32* sink) {
  u32 folded = 0;
  for (int lap = 0; lap < laps; lap++)
    for (u64 piece = blockIdx.x; piece * blockDim.x * IN_FLIGHT < count; piece += gridDim.x)
      folded += read_piece(data, count, piece);
  keep(folded, sink);
}

// A block for each piece of each lap, so that no multiprocessor runs out of work before the others.
KERNEL read_pieces(const Words* data, u64 count, int laps, u32* sink) {
  keep(read_piece(data, count, blockIdx.x % (gridDim.x / laps)), sink);
}
