"""Backends compiled for this processor with Numba."""
