"""Asks the NVIDIA driver what is there, without importing CuPy, and says what keeps CUDA from running."""

import ctypes
import functools
import os
import sys
import tempfile
from collections.abc import Callable

from ....core.system import pip
from ....core.system.environment import CUPY_PACKAGES, Gpu, is_wsl2, versions

LIBRARY_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_OLDEST = (7, 5)
_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76  # CUdevice_attribute

_fault: str | None = None


def nvrtc_can_open(folder: Callable[[], str]) -> bool:
    """On Windows it garbles a path that is not ASCII. Our own sources reach it as text, never by path."""
    return sys.platform != "win32" or folder().isascii()


@functools.cache
def library() -> ctypes.CDLL | None:
    if not nvrtc_can_open(tempfile.gettempdir):  # where CuPy would put the source of its own kernels
        os.environ.setdefault("CUPY_CACHE_IN_MEMORY", "1")
    try:
        return ctypes.CDLL(LIBRARY_NAME)
    except OSError:
        return None


@functools.cache
def gpu(device: int) -> Gpu | None:
    driver, handle = library(), ctypes.c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(handle), device):
        return None

    def attribute(which: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), which, handle)
        return value.value

    name, bus = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    memory, version = ctypes.c_size_t(), ctypes.c_int()
    driver.cuDeviceGetName(name, len(name), handle)
    driver.cuDeviceGetPCIBusId(bus, len(bus), handle)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), handle)
    driver.cuDriverGetVersion(ctypes.byref(version))
    capability = attribute(_MAJOR), attribute(_MINOR)
    cuda = f"{version.value // 1000}.{version.value % 1000 // 10}"
    return Gpu(
        name.value.decode(), bus.value.decode(), capability, attribute(_MULTIPROCESSORS), memory.value, cuda
    )


def free_bytes(device: int) -> int:
    """With what CuPy has cached, such as the remains of a load that failed."""
    import cupy

    try:
        with cupy.cuda.Device(device) as current:
            cupy.get_default_memory_pool().free_all_blocks()
            return current.mem_info[0]
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if is_out_of_memory(error):  # There is no room even for a context.
            return 0
        raise


def is_out_of_memory(error: Exception) -> bool:
    """In the words of the driver, the runtime or cuBLAS."""
    return any(word in str(error) for word in ("OUT_OF_MEMORY", "MemoryAllocation", "ALLOC_FAILED"))


def poison(reason: str) -> None:
    """Record an error after which every CUDA call in this process would fail."""
    global _fault
    _fault = _fault or reason


def poisoned() -> bool:
    return _fault is not None


def unavailable_reason() -> str | None:
    if _fault:
        return f"CUDA has failed in this process ({_fault}). Restart Llamascope to use the GPU again."
    return diagnose(library() is not None, gpu(0), [name for name in CUPY_PACKAGES if name in versions()])


def diagnose(has_driver: bool, found: Gpu | None, cupy_packages: list[str]) -> str | None:
    """What stands between this machine and CUDA, and the cure."""
    if not has_driver:
        if sys.platform == "darwin":
            return "CUDA needs an NVIDIA GPU, and macOS has no driver for one."
        where = " on the Windows side" if is_wsl2() else ""
        return f"No NVIDIA driver was found. With an NVIDIA GPU, install its driver{where} and start again."
    if found is None:
        return "The NVIDIA driver shows no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    if found.compute_capability < _OLDEST:
        return f"{found.name} is too old: the kernels need a GTX 16 or RTX 20 series GPU (sm_75), or newer."
    major = int(found.driver_cuda.partition(".")[0])
    if major < 12:
        return f"The NVIDIA driver runs CUDA {found.driver_cuda}, and 12 is needed. Update the driver."
    install = pip.install_extra(f"cuda{min(major, 13)}")
    if not cupy_packages:
        return f"CuPy is not installed. Run {install}."
    remove = pip.command(f"uninstall {' '.join(cupy_packages)}")
    if len(cupy_packages) > 1:
        return f"Several CuPy packages are installed over each other. Run {remove}, then {install}."
    if cupy_packages == ["cupy-cuda13x"] and major < 13:
        return f"CuPy needs CUDA 13; the driver runs {found.driver_cuda}. Run {remove}, then {install}."
    return None
