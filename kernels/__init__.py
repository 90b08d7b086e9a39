"""The backends, and the kernels that they run. `registry.py` lists them."""
