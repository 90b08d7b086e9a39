"""Records that Python fills in and compiled code reads. Arrays appear in them as addresses."""

from typing import Any

import numpy as np


def record(integers: str, **others: Any) -> np.dtype[Any]:
    """`integers` names its int64 fields, with spaces between them."""
    return np.dtype([(name, np.int64) for name in integers.split()] + list(others.items()), align=True)


def padded_record(integers: str) -> np.dtype[Any]:
    """A record with two cache lines to itself, so that writing it does not slow readers of its neighbours."""
    names = integers.split()
    return np.dtype({"names": names, "formats": [np.int64] * len(names), "itemsize": 128})
