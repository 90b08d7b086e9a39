# cuBLAS's SGEMV.
#
# lab: device = gpu
from cupy import cublas


def kernel(out, weights, x):
    cublas.gemv("N", 1.0, weights, x, 0.0, out)
