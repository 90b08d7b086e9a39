"""Large zeroed buffers, in huge pages where the system has them: a stream then misses the TLB far less."""

import contextlib
import mmap
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.system.errors import UserError
from ...loading import best_gb_s

_HUGE_PAGE = 2 << 20

READ_STYLES = ((1, 0), (1, 4096), (4, 0), (4, 1024))
"""Ways to read plainly, as (streams at once, bytes to prefetch ahead). Which is fastest varies."""


def best_read_gb_s(read: Callable[[int], object], nbytes: int, seconds: float) -> float:
    """The rate of `read(style)` in whichever of `READ_STYLES` is fastest."""
    styles = range(len(READ_STYLES))
    return max(best_gb_s(partial(read, style), nbytes, seconds / len(styles)) for style in styles)


def allocate(size: int) -> NDArray[np.uint8]:
    """`size` bytes that start on a page. They take memory only as they are written."""
    slack = _HUGE_PAGE if size >= _HUGE_PAGE else 0
    options = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}
    try:
        pages = mmap.mmap(-1, size + 2 * slack, **options)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"There is not enough memory for another {size / 1e9:,.1f} GB. "
            "Choose a smaller model, a lower precision or a shorter context."
        ) from error
    whole = np.frombuffer(pages, np.uint8)
    if not slack:
        return whole
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a kernel built without them
            pages.madvise(mmap.MADV_HUGEPAGE)
    return whole[-whole.ctypes.data % _HUGE_PAGE :][:size]


def zeros(shape: tuple[int, ...], kind: Any) -> NDArray[Any]:
    return allocate(int(np.prod(shape)) * np.dtype(kind).itemsize).view(kind).reshape(shape)
