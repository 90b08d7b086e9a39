# With two loops swapped, the inner one walks along rows of b and out, and the compiler vectorises it.
import numba


@numba.njit(cache=True, fastmath={"contract"})
def kernel(out, a, b):
    for row in range(len(a)):
        sums = out[row]
        sums[:] = 0
        for i in range(len(b)):
            factor, values = a[row, i], b[i]
            for column in range(len(sums)):
                sums[column] += factor * values[column]
