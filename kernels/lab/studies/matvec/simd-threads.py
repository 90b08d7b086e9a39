# The rows are split among the cores. That pays once a product takes longer than waking the threads.
import numba
import numpy as np


@numba.njit(cache=True, fastmath={"reassoc", "contract"}, parallel=True)
def kernel(out, weights, x):
    for row in numba.prange(len(out)):
        total = np.float32(0)
        for column in range(len(x)):
            total += weights[row, column] * x[column]
        out[row] = total
