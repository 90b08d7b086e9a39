# The same copies from pinned memory, which the GPU reads directly, at the full speed of the bus.
#
# lab: device = gpu
import cupy as cp
import cupyx
from cupyx.scipy.sparse import csr_matrix


def prepare(out, values, indices, starts, x, rows, columns, vectors):
    matrix = csr_matrix((values, indices, starts), (rows, columns))
    matrix.has_canonical_format = True
    arrays, result = (matrix.data, matrix.indices, matrix.indptr, x), cupyx.empty_pinned(out.shape, out.dtype)
    pinned = [array.get(out=cupyx.empty_pinned(array.shape, array.dtype)) for array in arrays]

    def run():
        for array, source in zip(arrays, pinned, strict=True):
            array.set(source, cp.cuda.Stream.null)
        product = cp.ascontiguousarray(matrix @ (x.ravel() if vectors == 1 else x))
        return product.reshape(rows, vectors).get(out=result, blocking=False)

    return run
