# cuSPARSE, with the matrix and x sent from ordinary host memory for each call, and the result fetched.
#
# lab: device = gpu
from cupyx.scipy.sparse import csr_matrix


def prepare(out, values, indices, starts, x, rows, columns, vectors):
    matrix = csr_matrix((values, indices, starts), (rows, columns))
    matrix.has_canonical_format = True
    copies = [(array, array.get()) for array in (matrix.data, matrix.indices, matrix.indptr, x)]

    def run():
        for array, on_host in copies:
            array.set(on_host)
        return (matrix @ (x.ravel() if vectors == 1 else x)).get().reshape(rows, vectors)

    return run
