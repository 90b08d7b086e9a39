# Three passes over each row, one value at a time, with the sums in f64.
import numba
import numpy as np


@numba.njit(cache=True)
def kernel(out, x, gain, bias, rms):
    for row, values in enumerate(x):
        total = squares = 0.0
        for value in values:
            total += value
        mean = 0.0 if rms else total / len(values)
        for value in values:
            squares += (value - mean) ** 2
        scale = 1 / np.sqrt(squares / len(values) + 1e-5)
        for i, value in enumerate(values):
            out[row, i] = (value - mean) * scale * gain[i] + (0 if rms else bias[i])
