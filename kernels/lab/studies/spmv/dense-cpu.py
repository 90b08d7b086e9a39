# BLAS on the whole matrix, zeros and all: no indices and no gathers.
#
# lab: bytes = 4 * (rows * columns + (rows + columns) * vectors)
# lab: require = rows * columns <= 250_000_000
import numpy as np
import scipy.sparse


def prepare(out, values, indices, starts, x, rows, columns):
    matrix = scipy.sparse.csr_array((values, indices, starts), (rows, columns)).toarray()
    return lambda: np.matmul(matrix, x, out=out)
