"""The host side of `cuda` and `cuda-persistent`, whose kernels are in csrc/."""
