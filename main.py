"""Llamascope's entry point, and the only place that joins the window, the core and the kernels."""

import os
import sys
import types
from pathlib import Path


def main() -> None:
    # NumPy's BLAS on macOS is Accelerate, which threadpoolctl cannot limit. It reads this as it loads.
    os.environ["VECLIB_MAXIMUM_THREADS"] = "1"

    from .core.system.interrupts import ending_quietly

    with ending_quietly():
        _run()


def _run() -> None:
    from .core.cli.app import run
    from .core.cli.services import Services
    from .kernels.lab.registry import with_lab
    from .kernels.registry import REGISTRY

    def gui() -> types.ModuleType:
        from .gui import app

        return app

    run(Services(with_lab(REGISTRY), gui), sys.argv[1:])


if __name__ == "__main__":
    # Run as a script, this folder becomes the `llamascope` package. It leaves the import path, where its
    # `kernels` would hide Hugging Face's package of that name.
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    sys.modules["llamascope"] = package = types.ModuleType("llamascope")
    package.__path__ = [str(folder)]
    __import__("llamascope.main").main.main()
