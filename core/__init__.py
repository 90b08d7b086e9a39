"""Everything that needs no Qt, CuPy or Numba."""
