# Four rows of b a pass, so that each output is loaded and stored a quarter as often. A strip of b stays in
# the cache for 16 rows of a, and those blocks of rows are split among the cores.
import numba


@numba.njit(cache=True, fastmath={"contract"})
def add_rows(sums, factors, b, first, last):
    whole = last - (last - first) % 4
    for i in range(first, whole, 4):
        f0, f1, f2, f3 = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        b0, b1, b2, b3 = b[i], b[i + 1], b[i + 2], b[i + 3]
        for j in range(len(sums)):
            sums[j] = sums[j] + f0 * b0[j] + f1 * b1[j] + f2 * b2[j] + f3 * b3[j]
    for i in range(whole, last):
        for j in range(len(sums)):
            sums[j] += factors[i] * b[i, j]


@numba.njit(cache=True, parallel=True)
def kernel(out, a, b):
    for block in numba.prange((len(a) + 15) // 16):
        top, bottom = 16 * block, min(16 * block + 16, len(a))
        out[top:bottom] = 0
        for first in range(0, len(b), 16):
            for row in range(top, bottom):
                add_rows(out[row], a[row], b, first, min(first + 16, len(b)))
