"""The matmul of the two simple backends."""

import numpy as np

from ..codegen.jit import Floats


def multiply_rows(y: Floats, matrix: Floats, x: Floats, columns: int, first: int, last: int) -> None:
    """Rows `first` to `last` of y = matrix × x.

    The compiler must keep the order of a float sum, so this is one multiplication at a time, and each
    addition waits for the one before it.
    """
    for row in range(first, last):
        total = np.float32(0)
        for column in range(columns):
            total += matrix[row * columns + column] * x[column]
        y[row] = total


ENTRIES = [multiply_rows]
