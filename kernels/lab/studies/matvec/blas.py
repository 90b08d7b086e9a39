# NumPy's BLAS, on every core.
import numpy as np


def kernel(out, weights, x):
    np.matmul(weights, x, out=out)
