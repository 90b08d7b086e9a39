// The CSR kernel on f16 values: 6 bytes a non-zero in place of 8.
//
// lab: format = f16
// lab: define WIDTH = 4 if vectors % 4 == 0 else 1
// lab: define ACROSS = min(32, pow2(vectors / WIDTH))
// lab: tune IN_FLIGHT = 8, 1, 2, 4
// lab: block = 32, 4
// lab: grid = ceil(rows / 4), ceil(vectors / (WIDTH * ACROSS))
// lab: load = 2, 2, 32 // ACROSS
// lab: store = 4 * WIDTH, 4 * WIDTH, ACROSS
#define VALUE unsigned short
#define WIDEN from_f16
#include "csr.cu"
