"""The greedy decode that `bench`, `quality` and `profile` all time."""

import contextlib
import time
from collections.abc import Callable

import numpy as np

from ..backend.protocols import Backend, Detail, Request, TokenChunk


def time_decode(
    backend: Backend,
    token: int,
    count: int,
    depth: int = 0,
    detail: Detail = Detail.TOTALS,
    on_chunk: Callable[[int], None] = lambda made: None,
) -> tuple[list[TokenChunk], float]:
    """Feed `token` at position `depth` and decode `count` tokens. `on_chunk` is told how many are made.

    Returns the chunks, and tok/s by the host's clock until the last token has reached the host.
    """
    backend.truncate(depth)
    chunks, made, start = [], 0, time.perf_counter()
    request = Request(token, np.zeros(count, np.float32), detail=detail)
    with contextlib.closing(backend.generate(request)) as stream:
        for chunk in stream:
            chunks.append(chunk)
            on_chunk(made := made + len(chunk.tokens))
    return chunks, count / (time.perf_counter() - start)
