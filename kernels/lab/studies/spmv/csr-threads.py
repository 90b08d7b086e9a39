# Our own CSR, with the rows split among the cores. Unsigned indices spare each gather a test for the sign.
import numba
import numpy as np


@numba.njit(cache=True, fastmath={"reassoc", "contract"}, parallel=True)
def kernel(out, values, indices, starts, x):
    single = x.reshape(-1)
    for row in numba.prange(len(out)):
        factors, columns = values[starts[row] : starts[row + 1]], indices[starts[row] : starts[row + 1]]
        if x.shape[1] == 1:
            total = np.float32(0)
            for i in range(len(factors)):
                total += factors[i] * single[np.uint32(columns[i])]
            out[row, 0] = total
        else:
            out[row] = 0
            for i in range(len(factors)):
                for vector in range(x.shape[1]):
                    out[row, vector] += factors[i] * x[np.uint32(columns[i]), vector]
