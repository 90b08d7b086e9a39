# cuBLAS on the whole matrix, zeros and all: no indices and no gathers.
#
# lab: device = gpu
# lab: bytes = 4 * (rows * columns + (rows + columns) * vectors)
# lab: require = rows * columns <= 500_000_000
import cupy as cp
import scipy.sparse
from cupy import cublas


def prepare(out, values, indices, starts, x, rows, columns, vectors):
    on_host = scipy.sparse.csr_array((values.get(), indices.get(), starts.get()), (rows, columns))
    matrix = cp.asarray(on_host.toarray())
    if vectors == 1:
        return lambda: cublas.gemv("N", 1.0, matrix, x.reshape(-1), 0.0, out.reshape(-1))
    return lambda: cublas.gemm("N", "N", matrix, x, out)
