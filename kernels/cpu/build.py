"""The disk cache of the compiled CPU kernels."""

from ...core.backend import Compiler

COMPILER = Compiler(lambda: True, lambda: None)
