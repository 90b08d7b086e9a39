# NumPy's array operations: a pass over memory for each.
import numpy as np


def kernel(out, x, gain, bias, rms):
    np.subtract(x, 0 if rms else x.mean(axis=1, keepdims=True), out=out)
    out /= np.sqrt(np.einsum("ij,ij->i", out, out) / len(gain) + 1e-5)[:, None]
    out *= gain
    if not rms:
        out += bias
