# Vector sums in f32, taken from the row's first value so that a large mean costs no precision, on every core.
import numba
import numpy as np


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def moment(values, about, squared):
    total = np.float32(0)
    for i in range(len(values)):
        away = difference(values[i], about)
        total += away * away if squared else away
    return total / np.float32(len(values))


@numba.njit(cache=True, fastmath=False)
def difference(a, b):
    """Kept apart from `moment`, whose licence to reorder would undo the subtraction."""
    return a - b


@numba.njit(cache=True, parallel=True)
def kernel(out, x, gain, bias, rms):
    biased = np.float32(not rms)
    for row in numba.prange(len(x)):
        values, results = x[row], out[row]
        mean = np.float32(0) if rms else values[0] + moment(values, values[0], False)
        scale = np.float32(1 / np.sqrt(moment(values, mean, True) + 1e-5))
        for i in range(len(values)):
            results[i] = (values[i] - mean) * scale * gain[i] + biased * bias[i]
