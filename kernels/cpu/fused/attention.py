"""Attention as two products with packed strips, so that it runs on the same kernel as the weights.

Keys are kept as a matrix of (position, head_size), and values as one of (head_size, position). The queries
that share a key and value head are that kernel's inputs, and so share one read of the cache. One token's
attention is also cut into spans of positions, for threads to share; a prompt's is cut by tokens.

A cache is a ring: position p is in slot p % capacity. Only a window's is short enough to wrap.
"""

import numpy as np

from ..codegen import elementwise, vectors
from ..codegen.jit import Floats, call, compiled, external, floats, record_in
from ..codegen.strips import STRIP
from .records import ATTENTION, MOST_SPANS, QUERY_TOKENS, Attention, Run
from .steps import (
    exponentiate,
    fill,
    inverse_rms,
    largest,
    rms_norm,
    round_input,
    row,
    scale,
    scale_add,
    scatter,
    sigmoid_gate,
    this_step,
)

turn, narrow = external(elementwise.turn), external(vectors.narrow)
attention_at = record_in(ATTENTION)

_SHORTEST_SPAN = 128


@compiled
def _oldest(layer: Attention, position: int) -> int:
    """The start of the first strip of keys that a token at `position` sees any of."""
    return max(0, position + 1 - layer.window) // STRIP * STRIP


@compiled
def plan(run: Run) -> int:
    """Choose the spans, and give the number of items. The thread count has no say in any result."""
    task, layer = run.task, attention_at(this_step(run).details, 0)
    positions = task.position + task.tokens - _oldest(layer, task.position)
    wanted = max(1, min(positions // _SHORTEST_SPAN, MOST_SPANS // layer.kv_heads)) if task.tokens == 1 else 1
    task.span_length = -(-positions // (wanted * STRIP)) * STRIP
    task.spans = -(-positions // task.span_length)
    return layer.kv_heads * task.spans * -(-task.tokens // QUERY_TOKENS)


@compiled
def _first_query(layer: Attention, kv_head: int, slot: int) -> int:
    """The row of a group's first query and partial result. A slot is a token of a prompt, or else a span."""
    return (kv_head * layer.slots + slot) * (layer.heads // layer.kv_heads)


@compiled
def _cache(run: Run, layer: Attention, kv_head: int, token: int) -> None:
    """Norm and turn one head of a token's keys, and put it and its values in the cache."""
    cache, size, position = layer.cache, layer.head_size, run.task.position + token
    projected, slot = floats(row(layer.projected, token), kv_head * size), position % cache.capacity
    key, value = floats(projected, layer.keys_at), floats(projected, layer.values_at)
    if layer.gains:
        rms_norm(run, key, key, layer.gains + 4 * size, size)
    if layer.v_norm:
        scale(value, value, inverse_rms(run, value, size), size)
    turn(key, key, row(layer.turns, position), 1, size)
    keys = cache.keys + kv_head * cache.key_bytes + slot // STRIP * cache.key_strip_bytes
    scatter(keys + slot % STRIP * cache.item_bytes, cache.item_bytes, key, size)
    values = cache.values + kv_head * cache.value_bytes + slot * STRIP * cache.item_bytes
    for first in range(0, size, STRIP):
        column = values + first // STRIP * cache.value_strip_bytes
        narrow(column, cache.item_bytes, floats(value, first), min(STRIP, size - first))


def rope(run: Run, me: int, item: int) -> None:
    """For one token and key head: norm, turn and scale the queries, and cache the key and the value."""
    layer = attention_at(this_step(run).details, 0)
    size, group = layer.head_size, layer.heads // layer.kv_heads
    kv_head, token = divmod(item, run.task.tokens)
    position = run.task.position + token
    if layer.keys_at:
        _cache(run, layer, kv_head, token)
    for member in range(group):
        x = floats(row(layer.projected, token), (kv_head * group + member) * size)
        if layer.gains:
            rms_norm(run, x, x, layer.gains, size)
        query = row(layer.queries, _first_query(layer, kv_head, token) + member)
        turn(query, x, row(layer.turns, position), floats(layer.scales, position)[0], size)


@compiled
def _mix_values(
    layer: Attention, kv_head: int, slot: int, length: int, weights: Floats, count: int, out: Floats
) -> None:
    """`out`, laid out as `partial` is, = `count` rows of `weights` × the values from `slot` on."""
    cache, weight_bytes = layer.cache, 4 * layer.scores.stride
    values = cache.values + kv_head * cache.value_bytes + slot * STRIP * cache.item_bytes
    for first in range(0, layer.head_size, STRIP):
        strip, own = values + first // STRIP * cache.value_strip_bytes, floats(out, first)
        call(cache.multiply, strip, length, weights, weight_bytes, count, own, layer.partial.stride, 0)


def attend(run: Run, me: int, item: int) -> None:
    """Mix one span of values for some queries, and note each softmax's top score and sum after its mix."""
    task, layer = run.task, attention_at(this_step(run).details, 0)
    cache, group, parts = layer.cache, layer.heads // layer.kv_heads, -(-task.tokens // QUERY_TOKENS)
    kv_head, part = divmod(item, task.spans * parts)
    span, token = part % task.spans, part // task.spans * QUERY_TOKENS
    tokens, position = min(QUERY_TOKENS, task.tokens - token), task.position + token
    start, count = _oldest(layer, position) + span * task.span_length, tokens * group
    length = min(task.span_length, position + tokens - start)
    queries, query_bytes = row(layer.queries, _first_query(layer, kv_head, token)), 4 * layer.queries.stride
    partial = row(layer.partial, _first_query(layer, kv_head, token + span))
    scores, stride = row(layer.scores, me * QUERY_TOKENS * group), layer.scores.stride

    keys = cache.keys + kv_head * cache.key_bytes
    for first in range(0, length, STRIP):
        strip = keys + (start + first) % cache.capacity // STRIP * cache.key_strip_bytes
        call(
            cache.multiply,
            strip,
            layer.head_size,
            queries,
            query_bytes,
            count,
            floats(scores, first),
            stride,
            0,
        )

    for query in range(count):
        own, end = floats(scores, query * stride), position + query // group + 1 - start
        notes, visible = floats(partial, query * layer.partial.stride + layer.partial.width), min(end, length)
        fill(own, -np.inf, max(0, end - layer.window))  # No token sees one that has left its window,
        notes[0] = largest(own, visible)
        notes[1] = exponentiate(own, own, visible, notes[0], 1)
        fill(floats(own, visible), 0, length - visible)  # or a later one.

    slot = start % cache.capacity
    unwrapped = min(length, cache.capacity - slot)
    _mix_values(layer, kv_head, slot, unwrapped, scores, count, partial)
    if unwrapped < length:
        wrapped = row(layer.wrapped, me * QUERY_TOKENS * group)
        _mix_values(layer, kv_head, 0, length - unwrapped, floats(scores, unwrapped), count, wrapped)
        scale_add(partial, wrapped, 1, partial, count * layer.partial.stride)  # Its notes stay 0.


def merge(run: Run, me: int, token: int) -> None:
    """Weigh a token's spans as one softmax would have, and make the output matmul's input."""
    step, spans = this_step(run), run.task.spans
    layer, mixed, weights = attention_at(step.details, 0), row(step.output, token), row(run.scratch, me)
    group, size, notes = layer.heads // layer.kv_heads, layer.head_size, layer.partial.width
    for head in range(layer.heads):
        first, out = _first_query(layer, head // group, token) + head % group, floats(mixed, head * size)
        for span in range(spans):
            weights[span] = row(layer.partial, first + span * group)[notes]
        # A sink is one more span, whose sum is 1 and whose mix is 0.
        weights[spans] = floats(layer.sinks, head)[0] if layer.sinks else -np.inf
        exponentiate(weights, weights, spans + 1, largest(weights, spans + 1), 1)
        total = weights[spans]
        for span in range(spans):
            total += weights[span] * row(layer.partial, first + span * group)[notes + 1]
        scale(out, row(layer.partial, first), weights[0] / total, size)
        for span in range(1, spans):
            scale_add(out, row(layer.partial, first + span * group), weights[span] / total, out, size)
    if layer.gate_at:
        sigmoid_gate(mixed, mixed, floats(row(layer.projected, token), layer.gate_at), layer.heads * size)
    round_input(step.output, token)


STEPS = rope, attend, merge
