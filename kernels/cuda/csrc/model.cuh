// The model as the kernels see it. fused/header.py writes shape.h: the sizes, the formats, the launch shape,
// the structs of fused/structs.py, and the table OPS.
//
// OPS holds a layer's ops and then the lm_head. An op has:
//   columns       of its matrix
//   input         the op whose output it reads
//   residual      the op whose output it adds its own to, or NONE
//   gains, bias   where its norm's gains and its bias lie among the layer's vectors, or NONE
//   swiglu        whether its rows alternate between gate and up
#pragma once
#include "formats.cuh"
#include "shape.h"

constexpr int Q_DIM = HEADS * HEAD, KV_DIM = KV_HEADS * HEAD, QKV_DIM = Q_DIM + 2 * KV_DIM;
constexpr int GROUP = HEADS / KV_HEADS;  // query heads that share a key and value head (GQA)
constexpr int WARPS = THREADS / 32;

constexpr int NONE = -1, LAST_OP = OPS_A_LAYER - 1, LM_HEAD = OPS_A_LAYER;

// A norm's gains or a bias, padded with zeros to 32 values. The final norm belongs to one layer past the last.
INLINE const float* vector_of(const Model& m, int layer, int offset) {
  return m.vectors + (long long)layer * VECTOR_FLOATS + offset;
}

INLINE u64 cache_row(const Model& m, int layer, int kv_head, int position) {
  return ((u64)(layer * KV_HEADS + kv_head) * m.context + position) * HEAD_ROW;
}

// The whole block dequantises a token's embedding, and calls `store(column, value)`.
template <class Store>
INLINE void read_embedding(const Model& m, int token, Store store) {
  using Layout = Row<EmbeddingFormat, DIM>;
  constexpr int WIDTH = EmbeddingFormat::WIDTH;
  for (int chunk = threadIdx.x; chunk < Layout::CHUNKS; chunk += THREADS) {
    float weights[WIDTH];
    Layout::expand(m.embedding, token, chunk, weights);
    UNROLL for (int i = 0; i < WIDTH; i++)
      if (DIM % 32 == 0 || chunk * WIDTH + i < DIM) store(chunk * WIDTH + i, weights[i]);
  }
}

INLINE float swiglu(float gate, float up) { return gate / (1 + __expf(-gate)) * up; }
