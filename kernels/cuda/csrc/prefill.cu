// Everything that prefill needs around its GEMMs, which cuBLAS does on the tensor cores.
// Their inputs have the cache's type, in rows padded with zeros to 32 columns. Like graph.cu, this file is
// compiled once for each kind of layer. Unless it says otherwise, a kernel has a block for each token.
#include "few_rows.cuh"
#include "gemma_parts.cuh"

#if ATTENTION
#include "prefill_attention.cuh"
#else
#include "prefill_recurrent.cuh"
#endif
#if ROUTED
#include "prefill_experts.cuh"
#endif

KERNEL embed_rows(const __grid_constant__ Model m, const int* tokens, float* x) {
  read_embedding(m, tokens[blockIdx.x], [&](int column, float value) { x[blockIdx.x * DIM + column] = value; });
}

// With no `gains` it only converts the type.
KERNEL norm_rows(const float* gains, const float* x, Cached* normed) {
  const float* row = x + blockIdx.x * DIM;
  float squares = 0;
  for (int i = threadIdx.x; i < DIM; i += THREADS) squares += row[i] * row[i];
  const float scale = rsqrtf(block_sum(squares) * (1.f / DIM) + NORM_EPS);
  Cached* to = normed + blockIdx.x * round_up(DIM, 32);
  if (gains)
    for (int i = threadIdx.x; i < DIM; i += THREADS) to[i] = row[i] * scale * gains[i];
  else
    for (int i = threadIdx.x; i < DIM; i += THREADS) to[i] = row[i];
}

KERNEL bias_rows(const float* bias, int count, float scale, float* y, int width) {
  for (int i = threadIdx.x; i < count; i += THREADS) y[blockIdx.x * width + i] += bias[i] * scale;
}

KERNEL glu_rows(const Pack<Cached, 2>* gate_up, Cached* hidden) {
  for (int i = threadIdx.x; i < FFN_DIM; i += THREADS) {
    const auto* pair = gate_up + blockIdx.x * FFN_DIM + i;
    const float2 both = sizeof(Cached) == 4 ? *(const float2*)pair : halves(*(const u32*)pair);
    hidden[blockIdx.x * round_up(FFN_DIM, 32) + i] = glu(both.x, both.y);
  }
}

// A thread a chunk: weights that cuBLAS cannot read become f16 for the moment.
template <class Format, int COLUMNS>
INLINE void expand_rows(const char* matrix, int rows, Pack<Half, Format::WIDTH>* expanded) {
  using Layout = Row<Format, COLUMNS>;
  const int chunk = blockIdx.x * THREADS + threadIdx.x;
  if (chunk >= rows * Layout::CHUNKS) return;
  float weights[Format::WIDTH];
  Layout::expand(matrix, chunk / Layout::CHUNKS, chunk % Layout::CHUNKS, weights);
  Pack<Half, Format::WIDTH> narrow;
  UNROLL for (int i = 0; i < Format::WIDTH; i++) narrow.at[i] = weights[i];
  expanded[chunk] = narrow;
}

// The two ways to multiply by a matrix that is not in the inputs' type.
#define DEQUANTISING_KERNELS(expand, few, Format, columns)                                                              \
  KERNEL expand(const char* matrix, int rows, Pack<Half, Format::WIDTH>* expanded) {                                    \
    expand_rows<Format, columns>(matrix, rows, expanded);                                                               \
  }                                                                                                                     \
  KERNEL __launch_bounds__(THREADS) few(const char* matrix, int rows, int tokens, const Half* x, void* y, int width,    \
                                        float scale, int adds, int narrow) {                                            \
    multiply_few<Format, columns>(matrix, rows, tokens, x, y, width, scale, adds, narrow);                              \
  }

#define NORM_KERNEL(name, op)                                                                    \
  KERNEL name(const __grid_constant__ Model m, int layer, const float* from, float* to) {        \
    add_normed<op>(m, layer, from + blockIdx.x * DIM, to + blockIdx.x * DIM, to + blockIdx.x * DIM, [] {}); \
  }

// A block for each token and layer.
#define LAYER_INPUTS_KERNEL(name, op)                                                                  \
  KERNEL name(const __grid_constant__ Model m, const int* tokens, const float* projected, float* inputs) { \
    const int token = blockIdx.x / (int)m.layers, row = token * OPS[op].columns;                       \
    make_layer_input<op>(m, blockIdx.x % (int)m.layers, tokens[token], projected + row, inputs + row); \
  }

#define GATE_KERNEL(name, op)                                                                                 \
  KERNEL name(const __grid_constant__ Model m, int layer, const float* gate, const float* inputs, Cached* gated) { \
    gate_layer_input(layer, gate + blockIdx.x * LAYER_INPUT, inputs + blockIdx.x * m.layers * LAYER_INPUT,    \
                     gated + blockIdx.x * round_up(LAYER_INPUT, 32));                                         \
  }

PREFILL_KERNELS  // from shape.h
