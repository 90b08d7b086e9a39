"""What the token loop shares with Python: the model, its buffers and the threads' signals."""

from typing import Annotated, Any, TypeAlias

import numpy as np

from ..codegen.records import padded_record, record

QUERY_TOKENS = 8
"""Tokens of a prompt that share one read of the KV cache."""
READ_BYTES = 1 << 18
"""The piece of the weights that one thread takes at a time when measuring a plain read."""
BINS = 1024
"""Of each of the sampler's two histograms."""

SAMPLE, WAIT, MOST_KERNELS = 0, 1, 12
"""A token's time is summed in this many slots. The others go to the model's kernels."""

FIXED, EACH_TOKEN, PLANNED = range(3)
"""How a step's items are counted: as given, as given for each token, or by attention's plan."""

ROWS = record("address stride width")  # f32 rows; the stride is in floats
MATRIX = record("multiply unpack_row address strips strip_bytes columns input_offset")  # two kernels first
STEP = record("function kernel counting items layer input output gains bias matrices ahead ahead_strips")
"""`input` and `output` point to `ROWS`, and `matrices` and `ahead` to `MATRIX`es. What it lacks is 0."""
KV_CACHE = record("multiply keys values item_bytes key_strip_bytes value_strip_bytes key_bytes value_bytes")
SIGNAL = padded_record("value")
TASK = padded_record(
    "function step position tokens spans span_length read_style "
    "next_address next_strips next_strip_bytes stamp"
)
# The leader's. `spent` is an entry's times and `stamp` the next step's place in the ring, or else 0.
STOPWATCH = padded_record("last_ns spent items_posted stamp")
STAMP_BYTES = 16  # a start and an end
RING = record("address rows row_bytes lane_bytes")  # a lane for each thread, then one for the leader's waits
REQUEST = record(
    "token position count draws stop_tokens stop_count log", temperature=np.float32, top_p=np.float64
)
ENTRY = np.dtype(
    [
        ("spent_ns", np.int64, MOST_KERNELS),
        ("end_ns", np.int64),
        ("token", np.int32),
        ("probability", np.float32),
    ]
)

RUN = np.dtype(
    [
        ("task", TASK),
        ("stopwatch", STOPWATCH),
        *((name, SIGNAL) for name in ("ticket", "items_done", "active", "abort", "stop", "produced")),
        *((name, np.int64) for name in ("threads", "cursors", "weights", "weight_bytes", "read")),
        *((name, np.int64) for name in ("steps", "step_count", "prefill_step_count")),
        *((name, np.int64) for name in ("dim", "heads", "kv_heads", "head_size", "vocab")),
        *((name, ROWS) for name in ("x", "queries", "scores", "partial", "scratch", "turns", "logits")),
        *((name, np.int64) for name in ("candidates", "bins")),
        ("embedding", MATRIX),
        ("cache", KV_CACHE),
        ("request", REQUEST),
        ("ring", RING),
        ("norm_eps", np.float32),
    ],
    align=True,
)
"""One backend."""

# As compiled functions take them.
Matrix: TypeAlias = Annotated[Any, MATRIX]
Rows: TypeAlias = Annotated[Any, ROWS]
Run: TypeAlias = Annotated[Any, RUN]
Signal: TypeAlias = Annotated[Any, SIGNAL]
