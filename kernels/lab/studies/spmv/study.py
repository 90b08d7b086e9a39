"""A sparse matrix times 1 to 64 dense vectors. The matrix is random, or your own .npz or .mtx file.

A kernel is given it in CSR: `values` and `indices` for each non-zero, and where each row `starts`.
x is (columns, vectors) and out is (rows, vectors).
"""

from pathlib import Path

import ml_dtypes
import numpy as np
import scipy.sparse

from llamascope.core.lab.matrix_market import read_matrix_market

DIMENSIONS = ("rows", "columns", "vectors", "density")
SWEEPS = {
    "default": [(15000, 15000, 1, 0.05)],
    "density": [
        (6000, 6000, 1, 0.001),
        (6000, 6000, 1, 0.01),
        (6000, 6000, 1, 0.05),
        (6000, 6000, 1, 0.1),
        (6000, 6000, 1, 0.2),
        (6000, 6000, 1, 0.35),
        (6000, 6000, 1, 0.5),
        (6000, 6000, 1, 0.75),
    ],
    "vectors": [
        (15000, 15000, 1, 0.05),
        (15000, 15000, 2, 0.05),
        (15000, 15000, 4, 0.05),
        (15000, 15000, 8, 0.05),
        (15000, 15000, 16, 0.05),
        (15000, 15000, 32, 0.05),
        (15000, 15000, 64, 0.05),
    ],
    "odd": [(301, 77, 1, 0.01), (65, 1000, 3, 0.3), (33, 500, 64, 0.1), (9, 300, 37, 1.0)],
}
VARIANTS = [
    "scipy-csc.py",
    "copy-every-call.py",
    "pinned-copy.py",
    "cupy-csc.py",
    "cupy-csr.py",
    "pytorch.py",
    "dense.py",
    "csr.cu",
    "shared-x.cu",
    "f16.cu",
    "fp8.cu",
]
CPU_VARIANTS = ["scipy-csc.py", "scipy-csr.py", "csr-threads.py", "dense-cpu.py"]
PEERS = ["cupy-csr", "scipy-csc"]
CROSSOVER = "dense"


def label(rows, columns, vectors, density):
    shape = f"{rows}²" if rows == columns else f"{rows}×{columns}"
    return f"{shape} {100 * density:.3g}%" + f" ×{vectors}" * (vectors > 1)


def read(path):
    if not path.lower().endswith((".npz", ".mtx", ".mtx.gz")):
        raise ValueError("give a .npz from scipy.sparse.save_npz, or a Matrix Market .mtx")
    with open(path, "rb"):  # for the system's own words, if it cannot be read
        found = (
            scipy.sparse.load_npz(path) if path.lower().endswith(".npz") else read_matrix_market(Path(path))
        )
    if found.dtype.kind == "c" or found.ndim != 2 or 0 in found.shape:
        raise ValueError("it must be a real matrix with at least one row and column")
    matrix = scipy.sparse.csr_array(found.astype(np.float32))
    matrix.check_format()
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        raise ValueError("it holds values that are NaN, or too large for f32")
    return matrix


def dimensions(path):
    rows, columns = (matrix := read(path)).shape
    return {"rows": rows, "columns": columns, "density": matrix.nnz / (rows * columns)}


def inputs(rng, rows, columns, vectors, density, path):
    x = rng.standard_normal((columns, vectors), np.float32)
    if path:
        matrix = read(path)
        return matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32), x
    expected = rows * columns * density
    if density > 1 or expected > 2e9:
        raise ValueError("density is a share, up to 1, and there may be up to 2 billion non-zeros")
    places = rng.geometric(density, int(expected + 6 * expected**0.5 + 9)).cumsum() - 1
    starts = places.searchsorted(np.arange(rows + 1) * columns).astype(np.int32)
    indices = (places[: starts[-1]] % columns).astype(np.int32)
    return rng.standard_normal(len(indices), np.float32), indices, starts, x


def reference(values, indices, starts, x, rows, columns):
    return scipy.sparse.csr_array((values, indices, starts), (rows, columns)) @ x


def flops(values, indices, starts, x, vectors):
    return 2 * len(values) * vectors


def rounded(values, kind, bits, rest):
    largest = float(ml_dtypes.finfo(kind).max)
    narrow = values.clip(-largest, largest).astype(kind)
    return (narrow.view(bits), *rest), (narrow.astype(np.float32), *rest)


def as_f16(values, *rest):
    return rounded(values, np.float16, np.uint16, rest)


def as_fp8(values, *rest):
    return rounded(values, ml_dtypes.float8_e4m3fn, np.uint8, rest)
