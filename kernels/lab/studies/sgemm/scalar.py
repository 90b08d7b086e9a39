# A dot product for each output. The walk down a column of b uses 4 bytes of each cache line.
import numba
import numpy as np


@numba.njit(cache=True)
def kernel(out, a, b):
    for row in range(len(a)):
        for column in range(b.shape[1]):
            total = np.float32(0)
            for i in range(len(b)):
                total += a[row, i] * b[i, column]
            out[row, column] = total
