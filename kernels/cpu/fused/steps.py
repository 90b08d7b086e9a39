"""The steps of a layer, apart from attention. Each does one item: a token, or a strip of a matrix."""

from typing import Any

import numpy as np

from ....core.model.quant import BLOCK
from ..codegen import vectors
from ..codegen.jit import (
    Float32,
    Floats,
    Matrix,
    Rows,
    Run,
    call,
    compiled,
    external,
    floats,
    record_in,
    vectorised,
)
from ..codegen.records import LAYER, READ_BYTES
from ..codegen.strips import STRIP

quantise, swiglu, plain_read = map(external, (vectors.quantise, vectors.swiglu, vectors.plain_read))
layer_at = record_in(LAYER)


@compiled
def row(rows: Rows, index: int) -> Floats:
    return floats(rows.address, index * rows.stride)


@compiled
def this_layer(run: Run) -> Any:
    return layer_at(run.layer_table, run.task.layer)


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


@compiled
def _norm(run: Run, token: int, gain: int, updated: bool) -> None:
    """Add the last matmul's result to the residual stream, and make the next matmul's input from it."""
    x, normed = row(run.x, token), row(run.normed, token)
    if updated:
        add(x, row(run.update, token), run.dim)
    rms_norm(normed, x, floats(gain, 0), run.dim, run.norm_eps)
    quantise(normed, run.normed.width, 0, run.normed.width // BLOCK)


@compiled
def _multiply(run: Run, matrix: Matrix, strip: int, inputs: Rows, out: Floats, out_stride: int) -> None:
    weights, x = matrix.address + strip * matrix.strip_bytes, inputs.address + matrix.input_offset
    call(matrix.multiply, weights, matrix.columns, x, 4 * inputs.stride, run.task.tokens, out, out_stride)


def attention_norm(run: Run, me: int, token: int) -> None:
    _norm(run, token, this_layer(run).attention_norm, run.task.layer > 0)


def qkv(run: Run, me: int, item: int) -> None:
    """The strips of the three matrices are numbered through, and so are their results."""
    layer = this_layer(run)
    matrix, strip = layer.wq, item
    for following in (layer.wk, layer.wv):
        if strip >= matrix.strips:
            matrix, strip = following, strip - matrix.strips
    _multiply(run, matrix, strip, run.normed, floats(run.qkv.address, item * STRIP), run.qkv.stride)


def out(run: Run, me: int, strip: int) -> None:
    update = floats(run.update.address, strip * STRIP)
    _multiply(run, this_layer(run).wo, strip, run.mixed, update, run.update.stride)


def ffn_norm(run: Run, me: int, token: int) -> None:
    layer = this_layer(run)
    if layer.out_bias:
        add(row(run.update, token), floats(layer.out_bias, 0), run.dim)
    _norm(run, token, layer.ffn_norm, True)


def gate_up(run: Run, me: int, strip: int) -> None:
    """A strip is as long as a block, so the thread that computes one can also quantise it."""
    layer, both = this_layer(run), row(run.scratch, me)
    _multiply(run, layer.gate, strip, run.normed, both, 2 * STRIP)
    _multiply(run, layer.up, strip, run.normed, floats(both, STRIP), 2 * STRIP)
    for token in range(run.task.tokens):
        hidden, gate = row(run.hidden, token), floats(both, token * 2 * STRIP)
        swiglu(floats(hidden, strip * STRIP), gate, floats(gate, STRIP))
        quantise(hidden, run.hidden.width, strip, strip + 1)


def down(run: Run, me: int, strip: int) -> None:
    update = floats(run.update.address, strip * STRIP)
    _multiply(run, this_layer(run).down, strip, run.hidden, update, run.update.stride)


def final_norm(run: Run, me: int, token: int) -> None:
    _norm(run, token, run.final_norm, True)


def classify(run: Run, me: int, strip: int) -> None:
    _multiply(run, run.lm_head, strip, run.normed, floats(run.logits.address, strip * STRIP), 0)


def read(run: Run, me: int, item: int) -> None:
    first = item * READ_BYTES
    plain_read(run.weights + first, min(READ_BYTES, run.weight_bytes - first), run.task.read_style)
