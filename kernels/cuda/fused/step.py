"""The multi-token step as a CUDA graph: a short prompt, a draft to verify, or a token of each sequence.

A graph is recorded for a number of rows. Its kernels read from the batch how many there really are.
"""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core.backend.options import STEP_ROWS
from ....core.model.op_types import Attend, ExpertGemv, ExpertsUp, Gemv
from ....core.model.ops import ops, prefill_ops
from ....core.model.quant import round_up
from ..runtime.launch import DEPENDENT, Program, call, record
from .buffers import choice_words
from .header import BIN_BITS, VOCAB_SLICES, step_sampler_source, suits_flash_attention
from .layout import Part
from .packing import chunk_columns
from .row_plan import Launch, Operand, RowPlan, over
from .stages import Stages
from .structs import BEST
from .tuning import Tuning, matmul_shape

_MOST_QUERIES = 16  # that share a block's read of the cache


class StepKind(NamedTuple):
    size: int  # the most rows
    has_runs: bool  # a sequence may have several rows, which then share their reads of its cache
    samples: bool  # a prompt's rows need no logits


class StepGraph(RowPlan):
    _one_run = False

    def __init__(self, stages: Stages, kind: StepKind) -> None:
        config = stages.uploaded.layout.weights.config
        super().__init__(stages, kind.size, ops(config) if kind.samples else prefill_ops(config))
        self._kind, self._choices, self._is_first = kind, 0, True
        with stages.stream:  # which zeroes the arrays
            launches = self._forward(stamps=kind.samples and stages.tuning.stamps)
            if kind.samples:
                launches += self._sample()

        def launch_all() -> None:
            for launch in launches:
                launch(kind.size)

        self._graph = record(stages.stream, launch_all)

    @property
    def logits(self) -> Any:
        return self._latest["logits"]

    def queue(self) -> None:
        call("cuGraphLaunch", self._graph.graphExec, self._stages.stream.ptr)

    def _kernel(self, program: Program, name: str, shared_bytes: int = 0) -> Any:
        overlaps, self._is_first = self._stages.hardware.architecture >= 90 and not self._is_first, False
        attribute = DEPENDENT if overlaps else None
        kernel = program.kernel(name, self._stages.stream, Tuning.threads, shared_bytes, attribute)
        kernel.prefer_shared(50)
        return kernel

    def _operand(self, name: str, size: int, readers: Sequence[Gemv]) -> Operand:
        """Its columns are in the order that suits the first reader's format, unless experts read it."""
        piece_bits = 0
        if readers and not any(isinstance(op, ExpertGemv) for op in readers):
            piece_bits = max(0, chunk_columns(self._layout.parts(readers[0])[0].encoding).bit_length() - 4)
        array = self._rows(f"{name} of {size} by {piece_bits}", round_up(size, 128), self._buffers.cache_type)
        return Operand(array, piece_bits)

    def _matmul(self, op: Gemv, x: Operand) -> Iterator[Launch]:
        stages, size = self._stages, self.capacity
        program = stages.step_programs(size)[self._layout.kind_of(op)]
        y = self._output_for_matmul(op) if op.glu else Operand(self._output(op))
        for part in self._layout.parts(op):
            matrix = ctypes.c_uint64(self._uploaded.address(part))
            shape = matmul_shape(part, size, stages.hardware, stages.step_tuning, self._f32)
            blocks = -(-part.rows // (16 * shape.tiles)) * shape.sharers
            next_bytes = self._bytes_to_prefetch(part) // blocks // 128 * 128
            launch = self._launch(program, op.layer, part.kernel, matrix, part.first_output, next_bytes, x, y)
            yield over(lambda _, blocks=blocks: blocks, launch)

    def _bytes_to_prefetch(self, part: Part) -> int:
        """Of the matrix after `part`. The output projection starts during attention, when memory is idle."""
        stages = self._stages
        if part.op.stage != "out" or stages.hardware.architecture < 90 or not self._layout.is_quantised:
            return 0
        following = next(one for one in self._layout.layer(part.op.layer) if one.offset > part.offset)
        most = stages.hardware.l2_bytes * stages.step_tuning.step_l2_percent // 100
        return 0 if isinstance(following.op, ExpertGemv) else min(most, following.nbytes)

    def _attention(self, op: Attend, qkv: Any, mixed: Operand) -> Iterator[Launch]:
        bind, has_runs = self._bind(op), self._kind.has_runs
        if not suits_flash_attention(op.spec, self._f32):
            yield over(lambda count: count * op.spec.heads, bind("attend_each", qkv, mixed))
            return
        blocks = self._stages.hardware.multiprocessors * (1 if has_runs or op.spec.head_size > 128 else 2)
        partials = self._partials(op, blocks * _MOST_QUERIES)
        merges = self._rows("merges", op.spec.heads, np.uint32)
        yield over(
            lambda _: blocks,
            bind("attend_runs" if has_runs else "attend_batch", qkv, partials, merges, mixed),
        )

    def _log(self, word: int) -> int:
        """The address of a word of the step's log, counted from the end of its stamps."""
        return self._buffers.step_log.data.ptr + 8 * (len(self._ops) + 1 + word)

    def _choices_log(self, op: ExpertsUp) -> tuple[int, int]:
        if not self._kind.samples:
            return 0, 0
        first, self._choices = self._choices, self._choices + op.spec.used
        return self._log(1 + STEP_ROWS) + 2 * first, 4 * choice_words(self._layout.weights.config)

    def _sample(self) -> Iterator[Launch]:
        config = self._layout.weights.config
        self._sampler = program = Program(*step_sampler_source(self._layout, self._stages.hardware))
        shared_bytes, self._stamp = program.shared_bytes("sampling"), len(self._ops)

        def bind(name: str, *arguments: Any) -> Launch:
            return self._launch(program, len(config.layers), name, *arguments, shared_bytes=shared_bytes)

        bests = self._structs(BEST, self.capacity * VOCAB_SLICES)
        odds, members = (self._rows(name, round_up(config.vocab, 4)) for name in ("odds", "members"))
        histograms = self._rows("histograms", 1 << BIN_BITS, np.uint64)
        yield over(lambda count: count * VOCAB_SLICES, bind("best_of_slices", self.logits, bests))
        yield over(
            lambda count: count * VOCAB_SLICES, bind("weigh_slices", self.logits, bests, odds, histograms)
        )
        yield bind("pick_rows", bests, odds, histograms, members, ctypes.c_uint64(self._log(0)))
