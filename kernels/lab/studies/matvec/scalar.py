# The loop as it is written. Each addition waits for the one before, since the compiler may not reorder them.
import numba
import numpy as np


@numba.njit(cache=True)
def kernel(out, weights, x):
    for row in range(len(out)):
        total = np.float32(0)
        for column in range(len(x)):
            total += weights[row, column] * x[column]
        out[row] = total
