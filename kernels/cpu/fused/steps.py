"""The steps of a layer, apart from attention. Each does one item: a token, or a strip of a matrix."""

from typing import Any

import numpy as np

from ....core.model.quant import BLOCK
from ..codegen import vectors
from ..codegen.jit import Float32, Floats, call, compiled, external, floats, record_in, vectorised
from ..codegen.strips import STRIP
from .records import MATRIX, READ_BYTES, ROWS, STEP, Matrix, Rows, Run

quantise, swiglu, plain_read = map(external, (vectors.quantise, vectors.swiglu, vectors.plain_read))
step_at, matrix_at, rows_at = map(record_in, (STEP, MATRIX, ROWS))


@compiled
def row(rows: Rows, index: int) -> Floats:
    return floats(rows.address, index * rows.stride)


@compiled
def this_step(run: Run) -> Any:
    return step_at(run.task.step, 0)


@compiled
def add(total: Floats, more: Floats, count: int) -> None:
    for i in range(count):
        total[i] += more[i]


@vectorised
def rms_norm(out: Floats, x: Floats, gain: Floats, count: int, eps: Float32) -> None:
    squares = np.float32(0)
    for i in range(count):
        squares += x[i] * x[i]
    scale = np.float32(1) / np.sqrt(squares / np.float32(count) + eps)
    for i in range(count):
        out[i] = x[i] * scale * gain[i]


def norm(run: Run, me: int, token: int) -> None:
    """Add the last matmul's result to the residual stream, and make the next matmul's input from it."""
    step = this_step(run)
    output = rows_at(step.output, 0)
    x, normed = row(run.x, token), row(output, token)
    if step.input:
        update = row(rows_at(step.input, 0), token)
        if step.bias:
            add(update, floats(step.bias, 0), run.dim)
        add(x, update, run.dim)
    rms_norm(normed, x, floats(step.gains, 0), run.dim, run.norm_eps)
    quantise(normed, output.width, 0, output.width // BLOCK)


@compiled
def _multiply(run: Run, matrix: Matrix, strip: int, inputs: Rows, out: Floats, out_stride: int) -> None:
    weights, x = matrix.address + strip * matrix.strip_bytes, inputs.address + matrix.input_offset
    call(matrix.multiply, weights, matrix.columns, x, 4 * inputs.stride, run.task.tokens, out, out_stride)


def gemv(run: Run, me: int, item: int) -> None:
    """The strips of the step's matrices are numbered through, and so are their results."""
    step, index, strip = this_step(run), 0, item
    while strip >= matrix_at(step.matrices, index).strips:
        index, strip = index + 1, strip - matrix_at(step.matrices, index).strips
    output = rows_at(step.output, 0)
    out = floats(output.address, item * STRIP)
    _multiply(run, matrix_at(step.matrices, index), strip, rows_at(step.input, 0), out, output.stride)


def gemv_swiglu(run: Run, me: int, strip: int) -> None:
    """A strip is as long as a block, so the thread that computes one can also quantise it."""
    step, both = this_step(run), row(run.scratch, me)
    inputs, output = rows_at(step.input, 0), rows_at(step.output, 0)
    _multiply(run, matrix_at(step.matrices, 0), strip, inputs, both, 2 * STRIP)
    _multiply(run, matrix_at(step.matrices, 1), strip, inputs, floats(both, STRIP), 2 * STRIP)
    for token in range(run.task.tokens):
        hidden, gate = row(output, token), floats(both, token * 2 * STRIP)
        swiglu(floats(hidden, strip * STRIP), gate, floats(gate, STRIP))
        quantise(hidden, output.width, strip, strip + 1)


def read(run: Run, me: int, item: int) -> None:
    first = item * READ_BYTES
    plain_read(run.weights + first, min(READ_BYTES, run.weight_bytes - first), run.task.read_style)
