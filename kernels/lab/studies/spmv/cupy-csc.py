# cuSPARSE by columns: the scattered additions have to be atomic.
#
# lab: device = gpu
import cupy as cp
from cupyx.scipy.sparse import csr_matrix


def prepare(out, values, indices, starts, x, rows, columns, vectors):
    matrix = csr_matrix((values, indices, starts), (rows, columns)).tocsc()
    matrix.has_canonical_format = True
    x = x.ravel() if vectors == 1 else cp.asfortranarray(x)
    return lambda: (matrix @ x).reshape(rows, vectors)
