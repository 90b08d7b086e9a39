"""The records that Python fills in and compiled code reads. Arrays appear in them as addresses."""

from typing import Any

import numpy as np

from ....core.model.weights import MATRICES, VECTORS

BATCH = 64
"""The most tokens in one pass."""
QUERY_TOKENS = 8
"""Tokens of a prompt that share one read of the KV cache."""
READ_BYTES = 1 << 18
"""The piece of the weights that one thread takes at a time when measuring a plain read."""
READ_STYLES = ((1, 0), (1, 4096), (4, 0), (4, 1024))
"""Ways to read plainly, as (streams at once, bytes to prefetch ahead). Which is fastest varies."""
BINS = 1024
"""Of each of the sampler's two histograms."""

KERNELS = (
    "norm+qkv+rope",
    "attention",
    "out",
    "norm+gate_up+swiglu",
    "down",
    "norm+logits",
    "sample+embed",
    "wait",
)
QKV, ATTENTION, OUT, GATE_UP, DOWN, LOGITS, SAMPLE, WAIT = range(len(KERNELS))

STEPS = (
    "attention_norm",
    "qkv",
    "rope",
    "attend",
    "merge",
    "out",
    "ffn_norm",
    "gate_up",
    "down",
    "final_norm",
    "classify",
    "read",
)


def _record(integers: str, **others: Any) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in integers.split()] + list(others.items()), align=True)


def _apart(integers: str) -> np.dtype[Any]:
    """A record with two cache lines to itself, so that writing it does not slow readers of its neighbours."""
    names = integers.split()
    return np.dtype({"names": names, "formats": [np.int64] * len(names), "itemsize": 128})


ROWS = _record("address stride width")  # f32 rows; the stride is in floats
MATRIX = _record("multiply unpack_row address strips strip_bytes columns input_offset")  # two kernels first
LAYER = _record(" ".join(VECTORS), **dict.fromkeys(MATRICES, MATRIX))  # an absent vector is at address 0
KV_CACHE = _record("multiply keys values item_bytes key_strip_bytes value_strip_bytes key_bytes value_bytes")

SIGNAL = _apart("value")
TASK = _apart(
    "step layer position tokens spans span_length read_style next_address next_strips next_strip_bytes stamp"
)

# The leader's. `spent` is an entry's times and `stamp` the next step's place in the ring, or else 0.
STOPWATCH = _apart("last_ns spent items_posted stamp")
STAMP_BYTES = 16  # a start and an end
RING = _record("address rows row_bytes lane_bytes")  # a lane for each thread, then one for the leader's waits
REQUEST = _record(
    "token position count draws stop_tokens stop_count log", temperature=np.float32, top_p=np.float64
)
ENTRY = np.dtype(
    [
        ("spent_ns", np.int64, len(KERNELS)),
        ("end_ns", np.int64),
        ("token", np.int32),
        ("probability", np.float32),
    ]
)

SLEEPERS = _record(
    "threads mutex posted finished jobs task working times_ns multiply_rows",
    system=_record("lock unlock wait wake_all"),
    product=_record("y matrix x columns rows"),
    read=_record("matrices count laps style"),
)
"""The pool of `threads-condvar`. The mutex guards `jobs` (so far), `task` and `working` (threads)."""

RUN = np.dtype(
    [
        ("task", TASK),
        ("stopwatch", STOPWATCH),
        *((name, SIGNAL) for name in ("ticket", "items_done", "active", "abort", "stop", "produced")),
        *(
            (name, np.int64)
            for name in ("threads", "cursors", "weights", "weight_bytes", "layer_table", "final_norm")
        ),
        *((name, np.int64) for name in ("dim", "layers", "heads", "kv_heads", "head_size", "vocab")),
        *((name, ROWS) for name in ("x", "update", "normed", "qkv", "queries", "scores", "partial", "mixed")),
        *((name, ROWS) for name in ("hidden", "scratch", "turns", "logits")),
        *((name, np.int64) for name in ("candidates", "bins")),
        ("embedding", MATRIX),
        ("lm_head", MATRIX),
        ("cache", KV_CACHE),
        ("steps", _record(" ".join(STEPS))),
        ("request", REQUEST),
        ("ring", RING),
        ("norm_eps", np.float32),
    ],
    align=True,
)
"""One backend: its model, its buffers and its threads' signals."""
