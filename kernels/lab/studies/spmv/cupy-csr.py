# cuSPARSE's CSR product through CuPy, with the matrix resident on the GPU.
#
# lab: device = gpu
import cupy as cp
from cupyx import cusparse
from cupyx.scipy.sparse import csr_matrix


def prepare(out, values, indices, starts, x, rows, columns, vectors):
    matrix = csr_matrix((values, indices, starts), (rows, columns))
    matrix.has_canonical_format = True
    result = cp.zeros(out.shape, out.dtype, "F")  # the only order in which CuPy asks for one
    if vectors == 1:
        return lambda: cusparse.spmv(matrix, x[:, 0], result[:, 0])[:, None]
    return lambda: cusparse.spmm(matrix, x.T, result, transb=True)
