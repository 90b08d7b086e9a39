"""The vector kernels, written once for every instruction set, and their way to machine code."""
