# Allowed to reorder the sum, the compiler keeps many partial sums in vector registers.
import numba
import numpy as np


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def kernel(out, weights, x):
    for row in range(len(out)):
        total = np.float32(0)
        for column in range(len(x)):
            total += weights[row, column] * x[column]
        out[row] = total
