// The model as the kernels see it. fused/header.py writes a shape.h for each kind of layer: the sizes, the
// formats, the launch shape, the structs of fused/structs.py, and the table OPS.
//
// OPS holds that layer's ops, then the lm_head, and then any that come before the first layer. An op has:
//   columns         of its matrix, or the size of its output if it has none
//   input, output   the boxes that it reads and writes
//   residual        the box whose values it adds its own to, or NONE
//   side            the box of the router's scores or of the per-layer inputs, or NONE
//   gains, bias     where its norm's gains and its bias or multiplier lie among the layer's vectors, or NONE
//   glu             whether its rows alternate between gate and up
//   experts         which of the experts' two matmuls it is, or DENSE
//   scale           of its result
#pragma once
#include "formats.cuh"
#include "shape.h"

constexpr int WARPS = THREADS / 32;
constexpr int NONE = -1, LAST_OP = OPS_A_LAYER - 1, LM_HEAD = OPS_A_LAYER;
enum { DENSE, EXPERTS_UP, EXPERTS_DOWN };

// Each row of a vector is padded with zeros to 32 values. Those outside the layers belong to one past the last.
INLINE const float* vector_of(const Model& m, int layer, int offset) {
  return m.vectors + (long long)layer * VECTOR_FLOATS + offset;
}

// The whole block dequantises columns `first` to `end` of a table's row, and calls `store(column, value)`.
template <class Format, int COLUMNS, class Store>
INLINE void read_row(const char* table, int row, int first, int end, Store store) {
  constexpr int WIDTH = Format::WIDTH;
  for (int chunk = first / WIDTH + threadIdx.x; chunk * WIDTH < end; chunk += THREADS) {
    float weights[WIDTH];
    Row<Format, COLUMNS>::expand(table, row, chunk, weights);
    UNROLL for (int i = 0; i < WIDTH; i++)
      if (const int column = chunk * WIDTH + i; (first % WIDTH == 0 || column >= first) && (end % WIDTH == 0 || column < end))
        store(column, weights[i]);
  }
}

template <class Store>
INLINE void read_embedding(const Model& m, int token, Store store) {
  read_row<EmbeddingFormat, DIM>(m.embedding, token, 0, DIM,
                                 [&](int column, float value) { store(column, value * EMBEDDING_SCALE); });
}

// The sum over the block, which every thread gets. It must not be called twice without a barrier between.
INLINE float block_sum(float mine) {
  __shared__ float by_warp[WARPS];
  mine = lane_sum(mine);
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = mine;
  __syncthreads();
  return lane_sum<WARPS>(by_warp[threadIdx.x % WARPS]);
}

INLINE float sigmoid(float x) { return 1 / (1 + __expf(-x)); }
INLINE float silu(float x) { return x / (1 + __expf(-x)); }
INLINE float gelu(float x) { return x * sigmoid(1.59576912f * (x + 0.044715f * x * x * x)); }

INLINE float glu(float gate, float up) {
  if constexpr (GLU_LIMIT > 0) {
    gate = fminf(gate, GLU_LIMIT);
    return gate * sigmoid(GLU_ALPHA * gate) * (fminf(fmaxf(up, -GLU_LIMIT), GLU_LIMIT) + 1);
  }
  return (GEGLU ? gelu(gate) : silu(gate)) * up;
}
