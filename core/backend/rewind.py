"""Going back, for a model whose tokens overwrite its state.

A full KV cache goes back by forgetting positions. A recurrent layer or a sliding window cannot, because a
later token has replaced what an earlier one left. So that part of the state is copied now and then. To go
back, the last copy before that position is restored, and the tokens since then are read again.
"""

import contextlib
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from ..model.quant import Floats
from .protocols import Request, TakesSnapshots, TokenChunk
from .state import SequenceState

# Decoding takes a snapshot this often: rarely enough to cost about 1%, and often enough for a quick replay.
_TIMES_A_SNAPSHOT, _SHORTEST_PERIOD_NS, _LONGEST_PERIOD_NS = 100, 0.25e9, 2e9
_FIRST_RUN, _LONGEST_RUN = 4, 512  # tokens from one snapshot to the next
_SHORT_REPLAY = 64


class _Slot(IntEnum):
    """The places that callers go back to."""

    PROMPT = 0  # the start of the last prompt, or an imported state
    CHUNK = 1  # the start of its last chunk: the next turn of a chat often rewrites how it ended
    REPLY = 2  # where the last request began
    RECENT = 3  # a moment ago: a pause drops what was decoded ahead


class Rewinding:
    """Wraps a backend and gives it `truncate`. All else is the backend's own."""

    def __init__(self, backend: TakesSnapshots) -> None:
        self._backend, self.length = backend, 0
        self.prefill_chunk = backend.prefill_chunk
        self._tokens: list[int] = []  # that were read, from position `_first` on
        self._decoded: list[bool] = []  # for each, whether by decoding rather than by prefill
        self._first = 0
        self._saved: dict[_Slot, int] = {}  # the length of each snapshot
        self._in_step = True  # the backend's state is that after `length` positions
        self._in_prompt = False
        self._run, self._snapshot_ns = _FIRST_RUN, float("inf")
        self._longest_replay = _SHORT_REPLAY  # or the longest run, so that a pause is always replayed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def truncate(self, length: int) -> None:
        """The replay is put off until the state is next needed, so that a pause takes no time.

        A long one is left to the caller, whose prefill is quicker and can be interrupted.
        """
        self._in_prompt = False
        if length >= self.length:
            return
        if length < self._first:  # The tokens of an imported state are not known.
            length = self._first = 0
        self._saved = {slot: at for slot, at in self._saved.items() if at <= length}
        if length - (nearest := max(self._saved.values(), default=0)) > self._longest_replay:
            length = nearest
        self.length, self._in_step = length, False
        del self._tokens[length - self._first :], self._decoded[length - self._first :]

    def _catch_up(self) -> None:
        """Each token is read again by the path that first read it, so that it is rounded as it was then."""
        if self._in_step:
            return
        backend = self._backend
        backend.restore(max(self._saved, key=self._saved.__getitem__, default=None))
        while (start := backend.length - self._first) < len(self._tokens):
            decoded = self._decoded[start]
            stop = start + 1
            if not decoded:
                most = min(len(self._tokens), start + backend.prefill_chunk)
                stop = next((index for index in range(start, most) if self._decoded[index]), most)
            (backend.logits if decoded else backend.prefill)(self._tokens[start:stop])
        self._in_step = True

    def _save(self, slot: _Slot) -> None:
        self._catch_up()
        if slot == _Slot.PROMPT and self._first and slot in self._saved:
            slot = _Slot.CHUNK  # An imported state cannot be made again from tokens, so its snapshot stays.
        if self.length == 0 or self._saved.get(slot) == self.length:
            return
        start_ns = time.perf_counter_ns()
        self._backend.save(slot)
        self._snapshot_ns = min(self._snapshot_ns, time.perf_counter_ns() - start_ns)
        self._saved[slot] = self.length

    def _note(self, tokens: Sequence[int], decoded: bool) -> None:
        self._tokens += tokens
        self._decoded += [decoded] * len(tokens)
        self.length, self._in_prompt = self.length + len(tokens), not decoded

    def prefill(self, tokens: Sequence[int]) -> None:
        if len(tokens):
            self._save(_Slot.CHUNK if self._in_prompt else _Slot.PROMPT)
            self._backend.prefill(tokens)
            self._note(tokens, decoded=False)

    def logits(self, tokens: Sequence[int]) -> Floats:
        self._catch_up()
        logits = self._backend.logits(tokens)
        self._note(tokens, decoded=True)
        return logits

    def generate(self, request: Request) -> Generator[TokenChunk, None, None]:
        """The backend decodes in runs, with a snapshot before each. Its time counts as the next token's."""
        self._catch_up()
        token, done = request.token, 0
        while done < len(request.draws):
            start_ns = time.perf_counter_ns()
            self._save(_Slot.RECENT if done else _Slot.REPLY)
            saving_ns, draws = time.perf_counter_ns() - start_ns, request.draws[done:][: self._run]
            self._longest_replay = max(self._longest_replay, len(draws))
            self._in_step = False  # until the run is over, since the backend may be ahead
            with contextlib.closing(
                self._backend.generate(replace(request, token=token, draws=draws))
            ) as run:
                end = done + len(draws)
                for chunk in run:
                    *others, last = chunk.tokens.tolist()
                    self._note([token, *others], decoded=True)
                    token, done = last, done + len(chunk.tokens)
                    self._in_step = done == end and last not in request.stop_tokens
                    self._plan_run(int(chunk.elapsed_ns.min()))
                    yield _delayed(chunk, saving_ns)
                    saving_ns = 0
            if token in request.stop_tokens:
                return

    def _plan_run(self, token_ns: int) -> None:
        known_ns = self._snapshot_ns if self._saved else 0
        period_ns = np.clip(_TIMES_A_SNAPSHOT * known_ns, _SHORTEST_PERIOD_NS, _LONGEST_PERIOD_NS)
        self._run = int(np.clip(period_ns // max(1, token_ns), 1, _LONGEST_RUN))

    def export_state(self) -> SequenceState:
        self._catch_up()
        return self._backend.export_state()

    def import_state(self, state: SequenceState) -> None:
        self._backend.import_state(state)
        self.length = self._first = state.length
        self._tokens, self._decoded, self._saved = [], [], {}
        self._in_step, self._in_prompt = True, False
        self._save(_Slot.PROMPT)

    def close(self) -> None:
        self._backend.close()


def _delayed(chunk: TokenChunk, saving_ns: int) -> TokenChunk:
    """`chunk`, with the time of the snapshot before it added to its first token's."""
    if not saving_ns:
        return chunk
    elapsed_ns = chunk.elapsed_ns.copy()
    elapsed_ns[0] += saving_ns
    kernel_ns = chunk.kernel_ns and {**chunk.kernel_ns, "other": chunk.kernel_ns.get("other", 0) + saving_ns}
    return replace(chunk, elapsed_ns=elapsed_ns, kernel_ns=kernel_ns)
