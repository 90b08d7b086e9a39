"""Installs NVIDIA's compiler and disassembler, with pip, into the Python that Llamascope runs on."""

import contextlib
import importlib.metadata
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from ..system import pip
from ..system.errors import UserError
from ..system.progress import Progress

_POLL_S = 0.2


def extra_for(cuda_major: int | None) -> str:
    """`cuda_major` is the latest CUDA that the driver supports, if there is a driver."""
    for major in (13, 12):  # Two builds of CuPy in one environment break each other.
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            importlib.metadata.version(f"cupy-cuda{major}x")
            return f"cuda{major}" if cuda_major or major == 13 else "nvrtc"
    return "nvrtc" if not cuda_major else "cuda13" if cuda_major >= 13 else "cuda12"


def requirements(extra: str) -> list[str]:
    """The extra's own packages. Naming only those leaves the running Llamascope as it is."""
    listed = importlib.metadata.requires("llamascope") or []
    wanted = re.compile(rf"""extra == ["']{extra}["']""")
    return [one.partition(";")[0].strip() for one in listed if wanted.search(one)]


def install_tools(extra: str, progress: Progress) -> None:
    if sys.platform == "darwin":
        raise UserError("NVIDIA makes no CUDA compiler for macOS. Choose another machine to compile on.")
    by_hand = f"To do it in a terminal, run {pip.install_extra(extra)}."
    try:
        command = [sys.executable, "-m", "pip", "install", "--no-input", "--disable-pip-version-check"]
        status, said = _follow([*command, *requirements(extra)], progress)
    except (OSError, importlib.metadata.PackageNotFoundError) as error:
        raise UserError(f"pip could not be started: {error}. {by_hand}") from error
    if status:
        cause = next((line for line in said if line.lower().startswith("error")), "".join(said[-1:]))
        raise UserError(f"pip could not install the compiler: {cause.rstrip('.')}. {by_hand}")


def _follow(command: list[str], progress: Progress) -> tuple[int, list[str]]:
    """Run `command`, with its latest line as the progress. Gives its exit status and all of its lines."""
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "pip.log")).open("wb") as file:

        def said() -> list[str]:
            return [line.strip() for line in log.read_text("utf-8", "replace").splitlines() if line.strip()]

        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file) as process:
            try:
                while True:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        return process.wait(_POLL_S), said()
                    progress("".join(said()[-1:])[:120] or "Starting pip", None)
            finally:
                process.terminate()
