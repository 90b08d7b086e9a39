# SciPy on one core, by rows: each output is summed in a register.
import scipy.sparse


def prepare(out, values, indices, starts, x, rows, columns):
    matrix = scipy.sparse.csr_array((values, indices, starts), (rows, columns))
    return lambda: matrix @ x
