# NumPy's BLAS, on every core.
import numpy as np


def kernel(out, a, b):
    np.matmul(a, b, out=out)
