// The model as the kernels see it. shape.py writes shape.h: the sizes, the formats and the launch shape.
#pragma once
#include "formats.cuh"
#include "shape.h"

constexpr int Q_DIM = HEADS * HEAD, KV_DIM = KV_HEADS * HEAD, QKV_DIM = Q_DIM + 2 * KV_DIM;
constexpr int GROUP = HEADS / KV_HEADS;      // query heads that share a key and value head
constexpr int HEAD_ROW = round_up(HEAD, 8);  // a head in the cache, padded with zeros
constexpr int WARPS = THREADS / 32;

enum Stage { QKV, ATTEND, OUT, GATE_UP, DOWN, LOGITS };
constexpr int STAGES_A_LAYER = 5;

// One layer's norms and biases, each padded to 32 values. The final norm is `attention_norm` of one more.
struct Vectors {
  float attention_norm[round_up(DIM, 32)], ffn_norm[round_up(DIM, 32)];
  float qkv_bias[round_up(QKV_DIM, 32)], out_bias[round_up(DIM, 32)];
  float qk_norm[2][round_up(HEAD, 32)];
};

// Where a request has got to. It lives on the device, so the host has nothing to say between tokens.
struct Control {
  int position;  // of the token being fed
  int step;      // new tokens so far
  int pass;      // forward passes so far, modulo 3
  float temperature, top_p;
  u32 arrivals;  // at the persistent kernel's barriers
  u32 failed;    // a wait ran out of time
};

// The likeliest of some tokens, and the sum of their odds against it.
struct alignas(16) Best {
  float logit;
  int token;
  float odds;
};

// buffers.py fills this in, field by field.
struct Model {
  const char* embedding;
  const Vectors* vectors;
  const float2* rope;     // [position][HEAD / 2] cosine and sine
  Cached *keys, *values;  // [layer][kv head][position][HEAD_ROW]
  float* mail;            // [box][MAILBOX] the output of each stage
  float* partials;        // of split attention
  u32* merges;            // [head] splits finished
  float* logits;
  Best* bests;            // [GRID]
  float* odds;            // [VOCAB] the sampler's tables
  u32 *shelves, *shelved;
  u64* histogram;
  const float* draws;     // [step]
  Control* control;
  u64* stamps;            // when each stage of this token had its input
  u64* log;               // [step % LOG_ROWS] the stamps, the end time, then the token and its probability
  long long context, layers;

  INLINE u64 cache_row(int layer, int kv_head, int position) const {
    return ((u64)(layer * KV_HEADS + kv_head) * context + position) * HEAD_ROW;
  }
};

INLINE float swiglu(float gate, float up) { return gate / (1 + __expf(-gate)) * up; }
