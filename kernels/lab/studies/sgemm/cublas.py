# cuBLAS's SGEMM. Its default mode does not use TF32, and if it did, the check would fail it.
#
# lab: device = gpu
from cupy import cublas


def kernel(out, a, b):
    cublas.gemm("N", "N", a, b, out)
