// Four values at a time to and from a row-major matrix. WHOLE says that no tile hangs over an edge.
#pragma once
#include "lab.cuh"

using Four = Floats<4>;

// What lies outside the matrix is zero.
INLINE Four load_four(const float* matrix, int rows, int columns, int row, int column) {
  const float* from = matrix + (size_t)row * columns + column;
  Four four;
  if (WHOLE || (columns % 4 == 0 && row < rows && column < columns)) four = *(const Four*)from;
  else
    UNROLL for (int i = 0; i < 4; i++) four.at[i] = row < rows && column + i < columns ? from[i] : 0;
  return four;
}

INLINE void store_four(float* matrix, int rows, int columns, int row, int column, Four four) {
  float* to = matrix + (size_t)row * columns + column;
  if (WHOLE) *(Four*)to = four;
  else
    UNROLL for (int i = 0; i < 4; i++)
      if (row < rows && column + i < columns) to[i] = four.at[i];
}
