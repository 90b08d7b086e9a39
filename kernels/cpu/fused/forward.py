"""The leading thread's code: the forward pass as a list of shared steps, and the token loop around it."""

from ..codegen.jit import Run, call, compiled, floats, ints, record_in
from ..codegen.records import ATTENTION, DOWN, ENTRY, GATE_UP, LOGITS, OUT, QKV, READ_BYTES, SAMPLE, STEPS
from ..codegen.strips import STRIP
from . import attention, scheduler, steps
from .sampler import sample
from .scheduler import expect, lap, load, share, store
from .steps import layer_at, row, this_layer

entry_at = record_in(ENTRY)
_ENTRY_BYTES = ENTRY.itemsize


@compiled
def _embed(run: Run, slot: int, token: int) -> None:
    matrix = run.embedding
    strip = matrix.address + token // STRIP * matrix.strip_bytes
    call(matrix.unpack_row, strip, matrix.columns, token % STRIP, row(run.x, slot))


@compiled
def _forward(run: Run, position: int, tokens: int, classify: bool) -> None:
    """Run the model on the embedded tokens. Without `classify`, it only fills the KV cache."""
    run.task.position, run.task.tokens = position, tokens
    attention_items, step = attention.plan(run), run.steps
    for index in range(run.layers):
        run.task.layer = index
        layer = this_layer(run)
        qkv_strips = layer.wq.strips + layer.wk.strips + layer.wv.strips
        share(run, step.attention_norm, tokens, QKV)
        expect(run, layer.wo, layer.wo.strips)
        share(run, step.qkv, qkv_strips, QKV)
        share(run, step.rope, tokens * run.kv_heads, QKV)
        if index == run.layers - 1 and not classify:
            return
        share(run, step.attend, attention_items, ATTENTION)
        share(run, step.merge, tokens, ATTENTION)
        expect(run, layer.gate, layer.gate.strips)
        share(run, step.out, layer.wo.strips, OUT)
        share(run, step.ffn_norm, tokens, GATE_UP)
        expect(run, layer.down, layer.down.strips)
        share(run, step.gate_up, layer.gate.strips, GATE_UP)
        expect(run, layer_at(run.layer_table, (index + 1) % run.layers).wq, qkv_strips)
        share(run, step.down, layer.down.strips, DOWN)
    share(run, step.final_norm, tokens, LOGITS)
    share(run, step.classify, run.lm_head.strips, LOGITS)


def feed(run: Run, tokens: int, count: int, position: int, classify: int) -> None:
    """Add the `count` tokens at address `tokens` to the cache. Only a single token can be classified."""
    for slot in range(count):
        _embed(run, slot, ints(tokens, slot)[0])
    _forward(run, position, count, classify > 0)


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
    share(run, run.steps.read, -(-run.weight_bytes // READ_BYTES), LOGITS)


ENTRIES = [feed, generate, read_weights, scheduler.follow]
ENTRIES += [getattr(attention, name, None) or getattr(steps, name) for name in STEPS]
