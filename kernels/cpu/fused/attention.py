"""Attention as two products with packed strips, so that it runs on the same kernel as the weights.

Keys are kept as a matrix of (position, head_size), and values as one of (head_size, position). The queries
that share a key and value head are that kernel's inputs, and so share one read of the cache. One token's
attention is also cut into spans of positions, for threads to share; a prompt's is cut by tokens.
"""

import numpy as np

from ....core.model.quant import BLOCK
from ..codegen import vectors
from ..codegen.jit import Float32, Floats, call, compiled, external, floats
from ..codegen.strips import BATCH, STRIP
from .records import QUERY_TOKENS, Run
from .steps import add, quantise, rms_norm, row, rows_at, this_step

largest, exponentiate, scatter = map(external, (vectors.largest, vectors.exponentiate, vectors.scatter))

_SHORTEST_SPAN = 128
_MOST_ITEMS = 48  # for one token


@compiled
def plan(run: Run) -> int:
    """Choose the spans, and give the number of items. The thread count has no say in any result."""
    task = run.task
    positions = task.position + task.tokens
    wanted = max(1, min(positions // _SHORTEST_SPAN, _MOST_ITEMS // run.kv_heads)) if task.tokens == 1 else 1
    task.span_length = -(-positions // (wanted * STRIP)) * STRIP
    task.spans = -(-positions // task.span_length)
    return run.kv_heads * task.spans * -(-task.tokens // QUERY_TOKENS)


@compiled
def _first_query(run: Run, kv_head: int, slot: int) -> int:
    """The row of a group's first query and partial result. A slot is a token of a prompt, or else a span."""
    return (kv_head * BATCH + slot) * (run.heads // run.kv_heads)


@compiled
def _cached(run: Run, kv_head: int) -> tuple[int, int]:
    head = this_step(run).layer * run.kv_heads + kv_head
    return run.cache.keys + head * run.cache.key_bytes, run.cache.values + head * run.cache.value_bytes


@compiled
def _head(run: Run, token: int, matrix: int, head: int) -> Floats:
    """A head of a token's queries (`matrix` 0), keys (1) or values (2), with its bias and norm applied."""
    step, size = this_step(run), run.head_size
    q_strips, kv_strips = -(-run.heads * size // STRIP), -(-run.kv_heads * size // STRIP)
    strips = (matrix > 0) * q_strips + (matrix > 1) * kv_strips
    x = floats(row(rows_at(step.input, 0), token), strips * STRIP + head * size)
    if step.bias:
        heads_before = (matrix > 0) * run.heads + (matrix > 1) * run.kv_heads
        add(x, floats(step.bias, (heads_before + head) * size), size)
    if step.gains and matrix < 2:
        rms_norm(x, x, floats(step.gains, matrix * size), size, run.norm_eps)
    return x


@compiled
def _turn(out: Floats, x: Floats, turns: Floats, count: int, scale: Float32) -> None:
    for pair in range(count // 2):
        a, b, cos, sin = x[2 * pair], x[2 * pair + 1], turns[2 * pair], turns[2 * pair + 1]
        out[2 * pair], out[2 * pair + 1] = (a * cos - b * sin) * scale, (a * sin + b * cos) * scale


def rope(run: Run, me: int, item: int) -> None:
    """For one token and key head: turn the queries and the key, and cache the key and the value."""
    cache, size, group = run.cache, run.head_size, run.heads // run.kv_heads
    kv_head, token = divmod(item, run.task.tokens)
    position = run.task.position + token
    turns, key, value = row(run.turns, position), row(run.scratch, me), _head(run, token, 2, kv_head)
    keys, values = _cached(run, kv_head)

    _turn(key, _head(run, token, 1, kv_head), turns, size, 1)
    keys += position // STRIP * cache.key_strip_bytes + position % STRIP * cache.item_bytes
    scatter(keys, cache.item_bytes, STRIP, key, size)
    for first in range(0, size, STRIP):
        column = values + first // STRIP * cache.value_strip_bytes + position * STRIP * cache.item_bytes
        scatter(column, cache.item_bytes, 1, floats(value, first), min(STRIP, size - first))
    for member in range(group):
        query = row(run.queries, _first_query(run, kv_head, token) + member)
        _turn(query, _head(run, token, 0, kv_head * group + member), turns, size, 1 / np.sqrt(size))


def attend(run: Run, me: int, item: int) -> None:
    """Mix one span of values for some queries, and note each softmax's top score and sum after its mix."""
    task, cache, group = run.task, run.cache, run.heads // run.kv_heads
    parts = task.spans * -(-task.tokens // QUERY_TOKENS)
    kv_head, span, token = item // parts, item % parts % task.spans, item % parts // task.spans * QUERY_TOKENS
    tokens, start = min(QUERY_TOKENS, task.tokens - token), span * task.span_length
    length, count = min(task.span_length, task.position + token + tokens - start), tokens * group
    keys, values = _cached(run, kv_head)
    queries = row(run.queries, _first_query(run, kv_head, token))
    partial = row(run.partial, _first_query(run, kv_head, token + span))
    scores, stride = row(run.scores, me * QUERY_TOKENS * group), run.scores.stride

    for first in range(0, length, STRIP):
        strip, out = keys + (start + first) // STRIP * cache.key_strip_bytes, floats(scores, first)
        call(cache.multiply, strip, run.head_size, queries, 4 * run.queries.stride, count, out, stride)

    for query in range(count):
        own, notes = (
            floats(scores, query * stride),
            floats(partial, query * run.partial.stride + run.partial.width),
        )
        visible = length - (tokens - 1 - query // group)  # no token sees a later one
        notes[0] = largest(own, visible)
        notes[1] = exponentiate(own, own, visible, notes[0], np.float32(1))
        for later in range(visible, length):
            own[later] = 0

    for first in range(0, run.head_size, STRIP):
        strip = values + first // STRIP * cache.value_strip_bytes + start * STRIP * cache.item_bytes
        call(
            cache.multiply,
            strip,
            length,
            scores,
            4 * stride,
            count,
            floats(partial, first),
            run.partial.stride,
        )


def merge(run: Run, me: int, token: int) -> None:
    """Weigh a token's spans as one softmax would have, and make the output matmul's input."""
    group, size, spans, notes = run.heads // run.kv_heads, run.head_size, run.task.spans, run.partial.width
    output = rows_at(this_step(run).output, 0)
    mixed, weights = row(output, token), row(run.scratch, me)
    for head in range(run.heads):
        first, out = _first_query(run, head // group, token) + head % group, floats(mixed, head * size)
        for span in range(spans):
            weights[span] = row(run.partial, first + span * group)[notes]
        exponentiate(weights, weights, spans, largest(weights, spans), np.float32(1))
        total = np.float32(0)
        for span in range(spans):
            total += weights[span] * row(run.partial, first + span * group)[notes + 1]
        for i in range(size):
            out[i] = 0
        for span in range(spans):
            part, weight = row(run.partial, first + span * group), weights[span] / total
            for i in range(size):
                out[i] += weight * part[i]
    quantise(mixed, output.width, 0, output.width // BLOCK)
