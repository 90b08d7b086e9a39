"""Lowers a model's ops to the steps that the threads share. All threads meet between two steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ....core.model.op_types import RESIDUAL, Attend, Gemv, Op
from ..codegen.strips import strip_count
from .records import EACH_TOKEN, FIXED, PLANNED

NORMED = "normed"
UPDATE = "update"
"""What an op adds to the residual stream waits in this buffer until the next norm."""


@dataclass(frozen=True)
class Step:
    function: str  # in steps.py or attention.py
    label: str  # on a timeline
    kernel: str  # under which its time is summed
    op: Op
    input: str | None  # a buffer
    output: str | None
    counting: int = FIXED
    items: int = 1
    adds_bias_of: Gemv | None = None  # A bias is added by the step that reads the product.


def strips_of(op: Gemv) -> int:
    """The strips of its output. Each matrix starts a new one."""
    return sum(map(strip_count, op.matrices.values())) // (2 if op.glu else 1)


def _gemv_steps(op: Gemv, before: Op | None, after: Op | None) -> Iterator[Step]:
    kernel, source = op.label + "+rope" * isinstance(after, Attend), op.input
    if op.norm:
        assert not isinstance(before, Attend)
        yield Step("norm", "norm", kernel, op, before and UPDATE, source := NORMED, EACH_TOKEN, 1, before)
    function, label = ("gemv_swiglu", f"{op.stage}+swiglu") if op.glu else ("gemv", op.stage)
    output = UPDATE if op.output == RESIDUAL else op.output
    yield Step(function, label, kernel, op, source, output, items=strips_of(op))


def _attention_steps(op: Attend, qkv: Op | None) -> Iterator[Step]:
    assert isinstance(qkv, Gemv)
    yield Step("rope", "rope", f"{qkv.label}+rope", op, op.input, None, EACH_TOKEN, op.spec.kv_heads, qkv)
    yield Step("attend", op.stage, op.label, op, None, None, PLANNED)
    yield Step("merge", f"{op.stage}+merge", op.label, op, None, op.output, EACH_TOKEN)


def lower(ops: Sequence[Op]) -> list[Step]:
    steps: list[Step] = []
    for before, op, after in zip([None, *ops], ops, [*ops[1:], None], strict=False):
        steps += _gemv_steps(op, before, after) if isinstance(op, Gemv) else _attention_steps(op, before)
    return steps
