"""Decoding several sequences at once. They share each pass over the weights, so the total speed rises.

Sequence 0 is the one that is shown, and the others tell the same text on with the next seeds. They fork
from sequence 0 whenever it has done anything but decode, and decode on past their own stop tokens, so that
the batch is always full.
"""

import itertools
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..model.quant import Floats
from .chunks import CHUNK_NS, ChunkBuilder
from .protocols import Request, Rows, StepsManyTokens, TokenChunk
from .sampler import draws_of_next_seeds
from .state import SequenceState
from .traffic import Traffic


class Batching:
    """Wraps a backend, and makes `generate` decode all of its sequences. All else is the backend's own."""

    def __init__(self, backend: StepsManyTokens, traffic: Traffic, sequences: int) -> None:
        self._backend, self._traffic = backend, traffic
        self.prefill_chunk = backend.prefill_chunk
        self._sequences = np.arange(sequences, dtype=np.int32)
        self._next_tokens = np.zeros(sequences, np.int32)
        self._length: int | None = None  # of the other sequences, while they follow sequence 0
        self._draws: Iterator[Floats] = iter(())  # theirs
        self._next_draw = 0, 0  # sequence 0's seed, and the number of the draws that come next

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def prefill(self, tokens: Sequence[int]) -> None:
        self._length = None
        self._backend.prefill(tokens)

    def truncate(self, length: int) -> None:
        if length < self._backend.length:
            self._length = None
        self._backend.truncate(length)

    def generate(self, request: Request) -> Generator[TokenChunk, None, None]:
        """A pause costs the others nothing, as no token is held back. The fork is in no token's time."""
        backend, count = self._backend, len(self._sequences)
        self._prepare(request)
        builder, others, last_ns = ChunkBuilder(), [], time.perf_counter_ns()
        sampling, later = (request.temperature, request.top_p, request.detail), self._draws_by_step(request)
        draws, done = next(later, None), 0
        while draws is not None:
            rows = Rows(self._next_tokens, self._sequences, draws, *sampling, next_draws=next(later, None))
            stepped, draws, done = backend.step(rows), rows.next_draws, done + 1
            self._next_tokens, self._length = stepped.tokens.copy(), backend.length
            now = time.perf_counter_ns()
            builder.add(stepped, 1, now - last_ns)
            others.append(self._next_tokens[1:])
            last_ns, stopped = now, builder.tokens[-1] in request.stop_tokens
            if stopped or done in (1, len(request.draws)) or builder.total_ns >= CHUNK_NS:
                experts = [one.experts for one, _ in builder.steps]
                builder.note_reads(*self._traffic.of_steps(self._length - len(experts), count, experts))
                yield replace(builder.chunk(), others=np.array(others))
                builder, others = ChunkBuilder(), []
            if stopped:
                return

    def _draws_by_step(self, request: Request) -> Iterator[Floats]:
        for done, draw in enumerate(request.draws, 1):
            draws = np.full(len(self._sequences), draw, np.float32)
            if request.temperature:
                draws[1:], self._next_draw = next(self._draws), (request.seed, request.first + done)
            yield draws

    def _prepare(self, request: Request) -> None:
        """Only a request that goes on from the last one's last token keeps the other sequences."""
        goes_on = request.first > 0 and request.token == self._next_tokens[0]
        if not (goes_on and self._length == self._backend.length):
            self._backend.fork()
            self._next_tokens = np.full(len(self._sequences), request.token, np.int32)
        if request.temperature and self._next_draw != (request.seed, request.first):
            draws = draws_of_next_seeds(request.seed, len(self._sequences) - 1)
            self._draws = itertools.islice(draws, request.first, None)
            self._next_draw = request.seed, request.first

    def import_state(self, state: SequenceState) -> None:
        self._length = None
        self.__getattr__("import_state")(state)
