"""Lowers a model's ops to the steps that the threads share. All threads meet between two steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ....core.model.config import Config
from ....core.model.op_types import (
    RESIDUAL,
    Attend,
    Convolve,
    DeltaRule,
    ExpertsDown,
    ExpertsUp,
    GateLayerInput,
    Gemv,
    LayerInputs,
    Norm,
    Op,
)
from ....core.model.ops import ops, prefill_ops
from ....core.model.quant import round_up
from ..codegen.strips import BATCH, STRIP, strip_count
from .records import CONV_CHANNELS, EACH_BATCH, EACH_EXPERT, EACH_TOKEN, ONCE, PLANNED

_LONGEST_CHUNK = 512
_WRITES_STATE = "rope", "delta_rule", "gated_conv"


class Buffer(NamedTuple):
    """An activation. Layers share one only if its size is the same, so that its padding stays zero."""

    name: str
    size: int
    rows_a_token: int = 1


_ROUTER_KERNEL = "norm+router"
"""Choosing the experts is timed with the matmul that scores them."""


@dataclass(frozen=True)
class Step:
    function: str  # among the `STEPS` of a module beside this one
    label: str  # on a timeline
    kernel: str  # under which its time is summed
    op: Op
    input: Buffer | None = None
    output: Buffer | None = None
    counting: int = EACH_TOKEN
    items: int = 1
    also_reads: tuple[Buffer, ...] = ()

    @property
    def is_matmul(self) -> bool:
        return self.counting in (EACH_BATCH, EACH_EXPERT)


def prefill_chunk(config: Config) -> int:
    """The most tokens in one pass. With experts, it aims to give each of them a whole batch."""
    sparsity = max((-(-spec.count // spec.used) for spec in config.expert_layers.values()), default=1)
    return min(BATCH * sparsity, _LONGEST_CHUNK)


def prefill_step_count(config: Config, steps: list[Step]) -> int:
    """Prefill stops once the last layer with any state has written it."""
    layer = prefill_ops(config)[-1].layer
    return max(
        n for n, step in enumerate(steps, 1) if step.op.layer == layer and step.function in _WRITES_STATE
    )


def _strips_of(op: Gemv) -> int:
    """The strips of its output, or of each expert's. Each matrix starts a new one."""
    return sum(map(strip_count, op.matrices.values())) // (2 if op.glu else 1)


class _Lowering:
    def __init__(self, config: Config) -> None:
        self._dim = config.dim
        self._buffers = {RESIDUAL: Buffer(RESIDUAL, config.dim)}  # the latest under each name
        self._normed_by: tuple[int, str | None] | None = None  # the gains of the stream's latest norm
        self._kernel = ""  # of the latest matmul

    def _write(self, name: str, size: int, rows_a_token: int = 1) -> Buffer:
        if name == RESIDUAL:
            self._normed_by = None
        else:
            self._buffers[name] = Buffer(name, size, rows_a_token)
        return self._buffers[name]

    def steps(self, op: Op, after: Op | None) -> Iterator[Step]:
        source, stage = self._buffers[op.input], op.stage
        match op:
            case ExpertsUp():
                yield from self._experts_up(op)
            case ExpertsDown():
                yield from self._experts_down(op)
            case Gemv():
                yield from self._gemv(op, op.label + "+rope" * isinstance(after, Attend))
            case Attend():
                yield Step("rope", "rope", self._kernel, op, source, items=op.spec.kv_heads)
                yield Step("attend", stage, stage, op, source, counting=PLANNED)
                yield Step(
                    "merge", f"{stage}+merge", stage, op, source, self._write(op.output, op.output_size)
                )
            case DeltaRule():
                yield from self._delta_rule(op)
            case Convolve():
                output, items = self._write(op.output, op.output_size), -(-op.output_size // CONV_CHANNELS)
                yield Step("gated_conv", stage, stage, op, source, output, ONCE, items)
            case Norm():
                yield Step("post_norm", stage, stage, op, source, self._write(op.output, self._dim))
            case LayerInputs():
                yield Step("layer_inputs", stage, stage, op, source, self._write(op.output, op.output_size))
            case GateLayerInput():
                output, inputs = self._write(op.output, op.output_size), self._buffers[op.layer_inputs]
                yield Step("gate_layer_input", stage, stage, op, source, output, also_reads=(inputs,))

    def _norm(self, op: Gemv, kernel: str) -> Iterator[Step]:
        """A router, its experts and a shared expert can all use one norm."""
        if self._normed_by != (op.layer, op.norm):
            self._normed_by, label = (op.layer, op.norm), "norm" if op.norm else op.stage
            yield Step("norm", label, kernel, op, self._buffers[RESIDUAL], self._write("normed", self._dim))

    def _gemv(self, op: Gemv, kernel: str) -> Iterator[Step]:
        if op.input == RESIDUAL:
            yield from self._norm(op, kernel)
        source, self._kernel = self._buffers["normed" if op.input == RESIDUAL else op.input], kernel
        label, strips = f"{op.stage}+{op.glu.name}" if op.glu else op.stage, _strips_of(op)
        size = op.output_size if op.glu or len(op.matrices) == 1 else STRIP * strips
        yield Step("gemv", label, kernel, op, source, self._write(op.output, size), EACH_BATCH, strips)

    def _experts_up(self, op: ExpertsUp) -> Iterator[Step]:
        scores = (self._buffers[op.scores],)
        yield Step("route", "router", _ROUTER_KERNEL, op, also_reads=scores)
        yield Step("group", "router", _ROUTER_KERNEL, op, counting=ONCE, also_reads=scores)
        yield from self._norm(op, op.label)
        source, output = self._buffers["normed"], self._write(op.output, op.spec.ffn_dim, op.spec.used)
        yield Step("expert_gemv", op.label, op.label, op, source, output, EACH_EXPERT, _strips_of(op))

    def _experts_down(self, op: ExpertsDown) -> Iterator[Step]:
        source, results = self._buffers[op.input], self._write("expert results", self._dim, op.spec.used)
        yield Step("expert_gemv", op.label, op.label, op, source, results, EACH_EXPERT, _strips_of(op))
        others = tuple(self._buffers[name] for name in (op.scores, op.shared) if name)
        output = self._write(op.output, self._dim)
        yield Step("mix", op.stage, op.label, op, results, output, also_reads=others)

    def _delta_rule(self, op: DeltaRule) -> Iterator[Step]:
        spec, stage, source = op.spec, op.stage, self._buffers[op.input]
        recalled = self._write("recalled", spec.value_heads * round_up(spec.value_size, STRIP))
        pieces = -(-spec.channels // CONV_CHANNELS)
        yield Step("silu_conv", f"{stage}+conv", stage, op, source, None, ONCE, pieces)
        yield Step("delta_rule", stage, stage, op, source, recalled, ONCE, spec.value_heads, (source,))
        output = self._write(op.output, op.output_size)
        yield Step("gated_norm", f"{stage}+norm", stage, op, recalled, output, also_reads=(source,))


def lower(config: Config) -> list[Step]:
    lowering, every = _Lowering(config), ops(config)
    pairs = zip(every, [*every[1:], None], strict=True)
    return [step for op, after in pairs for step in lowering.steps(op, after)]
