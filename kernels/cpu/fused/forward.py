"""The leading thread's code: a loop over the model's steps, and the token loop around it."""

from ..codegen.jit import compiled, floats, ints, record_in
from ..codegen.strips import BATCH
from . import attention, convolution, delta_net, experts, layer_inputs, matmuls, scheduler, steps
from .records import EACH_BATCH, EACH_EXPERT, EACH_TOKEN, ENTRY, PLANNED, READ_BYTES, SAMPLE, STEP, WAIT, Run
from .sampler import sample
from .scheduler import lap, load, share, store
from .steps import look_up, row, scale, step_at

entry_at = record_in(ENTRY)
_ENTRY_BYTES, _STEP_BYTES = ENTRY.itemsize, STEP.itemsize


@compiled
def _embed(run: Run, slot: int, token: int) -> None:
    ints(run.tokens, slot)[0], x = token, row(run.x, slot)
    look_up(run.embedding, token, x)
    scale(x, x, run.embedding_scale, run.dim)


@compiled
def _forward(run: Run, position: int, tokens: int, wants_logits: bool) -> None:
    """Run the model on the embedded tokens. Unless it `wants_logits`, it only updates the layers' state."""
    task = run.task
    task.position, task.tokens = position, tokens
    for index in range(run.step_count if wants_logits else run.prefill_step_count):
        task.step, step = run.steps + index * _STEP_BYTES, step_at(run.steps, index)
        task.next_step, items = step.ahead, step.items
        if step.counting == EACH_TOKEN:
            items *= tokens
        elif step.counting == EACH_BATCH:
            items *= -(-tokens // BATCH)
        elif step.counting == EACH_EXPERT:
            items *= task.groups
        elif step.counting == PLANNED:
            items = attention.plan(run)
        share(run, step.function, items, step.kernel)


def feed(run: Run, tokens: int, count: int, position: int, wants_logits: int) -> None:
    """Read the `count` tokens at address `tokens`. Only a single token can have logits."""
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
    run.stopwatch.last_ns, run.stopwatch.experts = scheduler.clock_ns(), request.experts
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
    run.stopwatch.spent = run.stopwatch.stamp = run.stopwatch.experts = 0
    store(run.active, 0)  # the caller may be slow to collect, and the followers should not spin meanwhile


def read_weights(run: Run, style: int) -> None:
    run.task.read_style = style
    share(run, run.read, -(-run.weight_bytes // READ_BYTES), WAIT)


ENTRIES = [feed, generate, read_weights, scheduler.follow]
for module in (steps, matmuls, attention, experts, convolution, delta_net, layer_inputs):
    ENTRIES += module.STEPS
