# SciPy on one core, by columns: each non-zero is added to its place in the output.
import scipy.sparse


def prepare(out, values, indices, starts, x, rows, columns):
    matrix = scipy.sparse.csr_array((values, indices, starts), (rows, columns)).tocsc()
    return lambda: matrix @ x
