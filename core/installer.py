"""What `setup-host` has another machine's Python run. It is sent as text, and needs no other package."""

import base64
import ctypes
import io
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path


def _cuda_major() -> int:
    """Of the newest CUDA that the NVIDIA driver runs; 0 with no driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value // 1000


def _run(command: list[str], failure: str) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode:
        sys.exit(failure)


def install(folder: str, archive: str, needs: list[str], cuda_needs: dict[int, list[str]]) -> None:
    """`archive` is the sources, zipped and in base 64. They replace the old ones last of all."""
    root = Path.home() / folder
    python, app, draft = root / "venv" / "bin" / "python", root / "app", root / "app.new"
    if not (python.exists() and python.with_name("pip").exists()):
        print(f"Making {root / 'venv'}", flush=True)
        _run(
            [sys.executable, "-m", "venv", str(root / "venv")],
            "Python's venv module failed; install it there.",
        )
    major = max((known for known in cuda_needs if known <= _cuda_major()), default=0)
    print(
        f"Installing the libraries, {f'with CuPy for CUDA {major}' if major else 'for the CPU only'}",
        flush=True,
    )
    pip = [str(python), "-m", "pip", "--quiet", "--disable-pip-version-check"]
    for other in cuda_needs.keys() - {major}:  # Two CuPys would overwrite each other.
        if major and any(root.glob(f"venv/lib/*/site-packages/cupy_cuda{other}x-*")):
            _run([*pip, "uninstall", "--yes", f"cupy-cuda{other}x"], "pip failed; its reason is above.")
    _run([*pip, "install", *needs, *cuda_needs.get(major, [])], "pip failed; its reason is above.")
    shutil.rmtree(draft, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(base64.b64decode(archive))).extractall(draft)
    shutil.rmtree(app, ignore_errors=True)
    draft.rename(app)
