"""Backends for NVIDIA GPUs, through CuPy."""
