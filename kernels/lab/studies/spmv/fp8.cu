// The CSR kernel on fp8 (e4m3) values: 5 bytes a non-zero, of which the index is now 4.
//
// lab: format = fp8
// lab: define WIDTH = 4 if vectors % 4 == 0 else 1
// lab: define ACROSS = min(32, pow2(vectors / WIDTH))
// lab: tune IN_FLIGHT = 8, 1, 2, 4
// lab: block = 32, 4
// lab: grid = ceil(rows / 4), ceil(vectors / (WIDTH * ACROSS))
// lab: load = 1, 1, 32 // ACROSS
// lab: store = 4 * WIDTH, 4 * WIDTH, ACROSS
#define VALUE unsigned char
#define WIDEN from_fp8
#include "csr.cu"
