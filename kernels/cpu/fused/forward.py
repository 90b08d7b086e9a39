"""The leading thread's code: a loop over the model's steps, and the token loop around it."""

from ..codegen.jit import call, compiled, floats, ints, record_in
from ..codegen.strips import STRIP
from . import attention, scheduler, steps
from .records import EACH_TOKEN, ENTRY, PLANNED, READ_BYTES, SAMPLE, STEP, WAIT, Run
from .sampler import sample
from .scheduler import expect, lap, load, share, store
from .steps import matrix_at, row, step_at

entry_at = record_in(ENTRY)
_ENTRY_BYTES, _STEP_BYTES = ENTRY.itemsize, STEP.itemsize


@compiled
def _embed(run: Run, slot: int, token: int) -> None:
    matrix = run.embedding
    strip = matrix.address + token // STRIP * matrix.strip_bytes
    call(matrix.unpack_row, strip, matrix.columns, token % STRIP, row(run.x, slot))


@compiled
def _forward(run: Run, position: int, tokens: int, wants_logits: bool) -> None:
    """Run the model on the embedded tokens. Unless it `wants_logits`, it only fills the KV cache."""
    run.task.position, run.task.tokens = position, tokens
    attention_items = attention.plan(run)
    for index in range(run.step_count if wants_logits else run.prefill_step_count):
        run.task.step, step = run.steps + index * _STEP_BYTES, step_at(run.steps, index)
        if step.ahead:
            expect(run, matrix_at(step.ahead, 0), step.ahead_strips)
        items = step.items * tokens if step.counting == EACH_TOKEN else step.items
        share(run, step.function, attention_items if step.counting == PLANNED else items, step.kernel)


def feed(run: Run, tokens: int, count: int, position: int, wants_logits: int) -> None:
    """Add the `count` tokens at address `tokens` to the cache. Only a single token can have logits."""
    for slot in range(count):
        _embed(run, slot, ints(tokens, slot)[0])
    _forward(run, position, count, wants_logits > 0)


@compiled
def _ends_request(run: Run, token: int) -> bool:
    for index in range(run.request.stop_count):
        if token == ints(run.request.stop_tokens, index)[0]:
            return True
    return load(run.stop) != 0


def generate(run: Run) -> None:
    """Carry out `run.request`, with an entry in its log for each token."""
    request = run.request
    token = request.token
    run.stopwatch.last_ns = scheduler.clock_ns()
    for index in range(request.count):
        run.stopwatch.spent = request.log + index * _ENTRY_BYTES
        if run.ring.address:
            run.stopwatch.stamp = run.ring.address + index % run.ring.rows * run.ring.row_bytes
        _embed(run, 0, token)
        lap(run, SAMPLE)
        _forward(run, request.position + index, 1, True)
        if load(run.abort):
            break
        entry = entry_at(request.log, index)
        token, entry.probability = sample(run, floats(request.draws, index)[0])
        lap(run, SAMPLE)
        entry.token, entry.end_ns = token, run.stopwatch.last_ns
        store(run.produced, index + 1)
        if _ends_request(run, token):
            break
    run.stopwatch.spent = run.stopwatch.stamp = 0
    store(run.active, 0)  # the caller may be slow to collect, and the followers should not spin meanwhile


def read_weights(run: Run, style: int) -> None:
    run.task.read_style = style
    share(run, run.read, -(-run.weight_bytes // READ_BYTES), WAIT)


ENTRIES = [feed, generate, read_weights, scheduler.follow]
ENTRIES += [
    steps.norm,
    steps.gemv,
    steps.gemv_swiglu,
    steps.read,
    attention.rope,
    attention.attend,
    attention.merge,
]
