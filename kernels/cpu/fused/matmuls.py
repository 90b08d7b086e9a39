"""The matmul steps. An item is one strip of the output, for a batch of tokens or for one expert's."""

from ..codegen import activations, vectors
from ..codegen.jit import Floats, call, compiled, external, floats, record_in
from ..codegen.strips import BATCH, STRIP
from .records import PRODUCT, Matrix, Run
from .steps import glu, group_at, input_block, matrix_at, quantise, row, scale, this_step

finish_strip, fetch = external(activations.finish_strip), external(vectors.fetch)
product_at = record_in(PRODUCT)

_HEAD_START = 4096  # bytes of the next expert, which the kernel's own prefetching cannot foresee


@compiled
def _multiply(
    run: Run, matrix: Matrix, strip: int, first: int, count: int, out: Floats, out_stride: int
) -> None:
    """One strip times `count` of the step's inputs from `first` on, or those that the routing lists there."""
    step = this_step(run)
    inputs, picks, input_bytes = step.input.address, product_at(step.details, 0).picks, 4 * step.input.stride
    if picks:
        picks += 4 * first
    else:
        inputs += first * input_bytes
    weights, x = matrix.address + strip * matrix.strip_bytes, inputs + matrix.input_offset
    call(matrix.multiply, weights, matrix.columns, x, input_bytes, count, out, out_stride, picks)


@compiled
def _plain_strip(run: Run, me: int, expert: int, strip: int, first: int, count: int) -> None:
    """The strips of the step's matrices are numbered through, and so are their results."""
    step, index, own = this_step(run), 0, strip
    while own >= matrix_at(step.matrices, index).strips:
        index, own = index + 1, own - matrix_at(step.matrices, index).strips
    matrix, product = matrix_at(step.matrices, index), product_at(step.details, 0)
    out, own = floats(row(step.output, first), strip * STRIP), expert * matrix.strips + own
    if not (product.bias or product.adds or product.cap or product.scale != 1):
        _multiply(run, matrix, own, first, count, out, step.output.stride)
        return
    sums = row(run.scratch, me)
    _multiply(run, matrix, own, first, count, sums, STRIP)
    bias = floats(product.bias, (expert * step.items + strip) * STRIP) if product.bias else row(run.zeros, 0)
    finish_strip(out, step.output.stride, sums, count, bias, product.scale, product.cap, product.adds)


@compiled
def _gated_strip(run: Run, me: int, expert: int, strip: int, first: int, count: int) -> None:
    """A strip is as long as a block, so the thread that computes one can also quantise it."""
    step, gates, own = this_step(run), row(run.scratch, me), expert * this_step(run).items + strip
    product = product_at(step.details, 0)
    for half in range(2):
        sums = floats(gates, half * count * STRIP)
        _multiply(run, matrix_at(step.matrices, half), own, first, count, sums, STRIP)
        if product.bias:
            finish_strip(sums, STRIP, sums, count, floats(product.bias, (2 * own + half) * STRIP), 1, 0, 0)
    glu(gates, gates, floats(gates, count * STRIP), floats(product.glu, 0), count * STRIP)
    for index in range(count):
        hidden = floats(gates, index * STRIP)
        if product.rounds:
            quantise(input_block(step.output, first + index, strip), hidden, 1)
        else:
            scale(floats(row(step.output, first + index), strip * STRIP), hidden, 1, STRIP)


@compiled
def _strip(run: Run, me: int, expert: int, strip: int, first: int, count: int) -> None:
    if product_at(this_step(run).details, 0).glu:
        _gated_strip(run, me, expert, strip, first, count)
    else:
        _plain_strip(run, me, expert, strip, first, count)


def gemv(run: Run, me: int, item: int) -> None:
    batch, strip = divmod(item, this_step(run).items)
    _strip(run, me, 0, strip, batch * BATCH, min(BATCH, run.task.tokens - batch * BATCH))


def expert_gemv(run: Run, me: int, item: int) -> None:
    """Its results are in the order of the sorted choices, so that each expert's lie together."""
    step = this_step(run)
    index, strip = divmod(item, step.items)
    if strip == step.items - 1 and index + 1 < run.task.groups:
        matrix, following = matrix_at(step.matrices, 0), group_at(run.routing.groups, index + 1).expert
        fetch(matrix.address + following * matrix.strips * matrix.strip_bytes, _HEAD_START)
    group = group_at(run.routing.groups, index)
    _strip(run, me, group.expert, strip, group.first, group.count)


STEPS = gemv, expert_gemv
