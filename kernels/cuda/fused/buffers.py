"""The GPU memory of one sequence: the KV cache, and what the ops hand to each other."""

from typing import Any

import cupy as cp
import numpy as np

from ....core.model.ops import ops
from ....core.model.weights import is_f32
from .header import BIN_BITS, LOG_ROWS, bucket_tokens, head_row, mailbox_floats
from .structs import BEST, CONTROL, MODEL, Struct, partial_struct
from .tuning import Tuning
from .upload import Uploaded


def _array_of(struct: Struct, count: int) -> Any:
    return cp.zeros(count * struct.nbytes, np.uint8)


class Buffers:
    def __init__(self, uploaded: Uploaded, context: int, tuning: Tuning) -> None:
        layout, weights = uploaded.layout, uploaded.layout.weights
        config, bins = weights.config, 1 << BIN_BITS
        mixer, layers = config.layers[0].mixer, len(config.layers)
        self.cache_type = np.float32 if is_f32(weights) else np.float16
        cache_shape = layers, mixer.kv_heads, context, head_row(config)
        self.keys, self.values = (cp.zeros(cache_shape, self.cache_type) for _ in range(2))
        self.logits = cp.zeros(config.vocab, np.float32)
        self.draws = cp.zeros(context, np.float32)
        self.control = _array_of(CONTROL, 1)
        stamps = len(ops(config)) + 1  # and the sampler's
        self.log = cp.zeros((LOG_ROWS + 1, stamps + 2), np.int64)
        self._arrays = {
            "vectors": uploaded.vectors,
            "rope": cp.asarray(weights.rope_table(mixer, context)),
            "keys": self.keys,
            "values": self.values,
            "mail": cp.zeros((len(layout.layer_ops) + 1, mailbox_floats(config)), np.float32),
            "partials": _array_of(partial_struct(head_row(config)), max(mixer.heads, 4 * tuning.attend_grid)),
            "merges": cp.zeros(mixer.heads, np.uint32),
            "logits": self.logits,
            "bests": _array_of(BEST, tuning.grid),
            "odds": cp.zeros(config.vocab, np.float32),
            "buckets": cp.zeros(bins * bucket_tokens(config) + config.vocab, np.uint32),
            "bucket_counts": cp.zeros(bins + 4, np.uint32),
            "histogram": cp.zeros(bins, np.uint64),
            "draws": self.draws,
            "control": self.control,
            "stamps": cp.zeros(stamps, np.uint64),
            "log": self.log,
        }
        addresses = {name: array.data.ptr for name, array in self._arrays.items()}
        embedding = uploaded.address(layout.embedding)
        self.model = MODEL.pack(embedding=embedding, context=context, layers=layers, **addresses)
