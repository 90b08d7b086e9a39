"""The GPU memory of one story: the KV cache, and what the stages hand to each other."""

import cupy as cp
import numpy as np

from ....core.model.quant import round_up
from ....core.model.weights import is_f32
from ..runtime.launch import words
from .header import LOG_ROWS, mailbox_floats, shelf_tokens
from .tuning import Tuning
from .upload import Uploaded

STAGES_A_LAYER = 5
ARRIVALS_OFFSET, FAILED_OFFSET = 20, 24  # in model.cuh's `Control`
_BINS = 1 << 12  # of the sampler's histogram


class Buffers:
    def __init__(self, uploaded: Uploaded, context: int, tuning: Tuning) -> None:
        weights = uploaded.layout.weights
        config = weights.config
        head_row = round_up(config.head_size, 8)
        cache_shape = config.layers, config.kv_heads, context, head_row
        self.cache_type = np.float32 if is_f32(weights) else np.float16
        self.keys, self.values = (
            cp.zeros(cache_shape, self.cache_type),
            cp.zeros(cache_shape, self.cache_type),
        )
        self.logits = cp.zeros(config.vocab, np.float32)
        self.draws = cp.zeros(context, np.float32)
        self.control = cp.zeros(8, np.uint32)
        stamps = STAGES_A_LAYER * config.layers + 2
        self.log = cp.zeros((LOG_ROWS + 1, stamps + 2), np.int64)
        self._arrays = (  # in the order of model.cuh's `Model`
            uploaded.vectors,
            cp.asarray(weights.rope_table(context)),
            self.keys,
            self.values,
            cp.zeros((STAGES_A_LAYER + 1, mailbox_floats(config)), np.float32),
            cp.zeros((max(config.heads, 4 * tuning.attend_grid), head_row + 4), np.float32),  # partials
            cp.zeros(config.heads, np.uint32),  # merges
            self.logits,
            cp.zeros((tuning.grid, 4), np.uint32),  # bests
            cp.zeros(config.vocab, np.float32),  # odds
            cp.zeros(_BINS * shelf_tokens(config) + config.vocab, np.uint32),  # shelves
            cp.zeros(_BINS + 4, np.uint32),  # shelved
            cp.zeros(_BINS, np.uint64),  # histogram
            self.draws,
            self.control,
            cp.zeros(stamps, np.uint64),
            self.log,
        )
        addresses = (array.data.ptr for array in self._arrays)
        self.model = words(uploaded.address(uploaded.layout.embedding), *addresses, context, config.layers)
