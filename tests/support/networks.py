"""Small random networks that between them have every feature a backend must handle."""

import itertools

import numpy as np

from llamascope.core.formats.shapes import random_weights
from llamascope.core.model.config import llama_config
from llamascope.core.model.quant import BLOCK, BLOCK_ENCODINGS, Codes, round_up
from llamascope.core.model.tensors import Tensor

CONTEXT = 320


class RandomCodes(Tensor):
    """Random codes in any block encoding, scaled like `RandomTensor`."""

    def __init__(self, rows, columns, encoding, seed):
        super().__init__(rows, columns, encoding)
        kind, rng = BLOCK_ENCODINGS[encoding], np.random.default_rng(seed)
        padded = round_up(columns, BLOCK)
        span = 256 if kind.table else 2**kind.bits
        scales = rng.uniform(0.5, 1.5, (rows, padded // kind.group)) * (12 / columns) ** 0.5 / span
        scales = (scales * rng.choice([-1, 1], scales.shape)).astype(np.float16).astype(np.float32)
        minimums = -scales * np.float32(span / 2) if kind.has_minimum else None
        codes = rng.integers(0, 2**kind.bits, (rows, padded), np.uint8)
        self._codes = Codes(encoding, codes, scales, minimums)

    def read(self, start, stop):
        return self._codes[start:stop]


def quantised(weights, *encodings):
    """`weights` with its matrices replaced by random ones in each of `encodings` in turn."""
    turns = enumerate(itertools.cycle(encodings))

    def matrix(tensor):
        seed, encoding = next(turns)
        if encoding not in BLOCK_ENCODINGS:
            return tensor.converted(encoding)
        return RandomCodes(tensor.rows, tensor.columns, encoding, seed)

    return weights.map(matrix)


def with_extras(weights, bias=False, qk_norm=False):
    config = weights.config.with_attention(qkv_bias=bool(bias), out_bias=bool(bias), qk_norm=bool(qk_norm))
    return random_weights(config, weights.tied)


NETWORKS = {
    "plain": random_weights(llama_config(96, 256, 2, 2, 2, 48, 320, CONTEXT)),
    "grouped-untied": random_weights(llama_config(128, 352, 3, 8, 2, 16, 1000, CONTEXT), tied=False),
    "odd-sizes": random_weights(llama_config(90, 173, 2, 9, 3, 10, 301, CONTEXT), tied=False),
    "wide-heads-bias": with_extras(
        random_weights(llama_config(64, 160, 2, 7, 1, 64, 300, CONTEXT)), bias=True
    ),
    "qk-norm": with_extras(
        random_weights(llama_config(160, 288, 2, 4, 2, 128, 300, CONTEXT, 1e-6)), qk_norm=True
    ),
}
