"""The steps around the experts' matmuls: choosing experts, grouping tokens by them, and mixing results."""

import numpy as np

from ..codegen.jit import Floats, compiled, floats, ints, record_in, shorts
from .records import ROUTER, Router, Run
from .steps import exponentiate, fill, group_at, largest, row, scale, scale_add, sigmoid_gate, this_step

router_at = record_in(ROUTER)


@compiled
def _choose(run: Run, router: Router, token: int, merits: Floats) -> None:
    """An insertion sort that keeps only the best. A tie, or a NaN, leaves the lower number in front."""
    chosen, used = ints(run.routing.chosen, token * router.used), router.used
    for expert in range(router.count):
        place = min(expert, used)
        while place and merits[expert] > merits[chosen[place - 1]]:
            if place < used:
                chosen[place] = chosen[place - 1]
            place -= 1
        if place < used:
            chosen[place] = expert


def route(run: Run, me: int, token: int) -> None:
    """Choose a token's experts, best first, and the weight of each in its mix."""
    router = router_at(this_step(run).details, 0)
    logits, scores, count, total = row(router.scores, token), row(run.scratch, me), router.count, 1.0
    if router.sigmoid:
        sigmoid_gate(scores, row(run.ones, 0), logits, count)
    else:
        total = exponentiate(scores, logits, count, largest(logits, count), 1)
    scale(scores, scores, 1 / total, count)
    if router.choice_bias:
        scale_add(logits, scores, 1, floats(router.choice_bias, 0), count)
    _choose(run, router, token, logits)

    chosen = ints(run.routing.chosen, token * router.used)
    weights, total = floats(run.routing.weights, token * router.used), 1e-6 * router.sigmoid
    for index in range(router.used):
        weights[index] = scores[chosen[index]]
        total += weights[index]
        if router.expert_scales:
            weights[index] *= floats(router.expert_scales, chosen[index])[0]
    scale(weights, weights, router.scale / total if router.renormalise else router.scale, router.used)


def group(run: Run, me: int, item: int) -> None:
    """Sort all tokens' choices by expert, with a counting sort, so that each expert is read once."""
    router, routing = router_at(this_step(run).details, 0), run.routing
    chosen, tallies = ints(routing.chosen, 0), ints(routing.tallies, 0)
    choices, groups, first = run.task.tokens * router.used, 0, 0
    for expert in range(router.count):
        tallies[expert] = 0
    for choice in range(choices):
        tallies[chosen[choice]] += 1
    for expert in range(router.count):
        count, tallies[expert] = tallies[expert], first
        if count:
            own = group_at(routing.groups, groups)
            own.expert, own.first, own.count = expert, first, count
            groups, first = groups + 1, first + count
    run.task.groups = groups
    for choice in range(choices):
        place = tallies[chosen[choice]]
        tallies[chosen[choice]] += 1
        ints(routing.places, choice)[0], ints(routing.tokens, place)[0] = place, choice // router.used
        if run.stopwatch.experts:  # A step of one item is the leader's.
            shorts(run.stopwatch.experts, 0)[0] = np.int16(chosen[choice])
            run.stopwatch.experts += 2


def mix(run: Run, me: int, token: int) -> None:
    """Add up a token's experts in the order of their merit, and then the shared one behind its gate."""
    step = this_step(run)
    router, out = router_at(step.details, 0), row(step.output, token)
    if not router.adds:
        fill(out, 0, run.dim)
    for choice in range(token * router.used, (token + 1) * router.used):
        result = row(step.input, ints(run.routing.places, choice)[0])
        scale_add(out, result, floats(run.routing.weights, choice)[0] * router.output_scale, out, run.dim)
    if router.shared.address:
        gate = floats(row(router.scores, token), router.gate_at)
        sigmoid_gate(gate, row(run.ones, 0), gate, 1)
        scale_add(out, row(router.shared, token), gate[0] * router.output_scale, out, run.dim)


STEPS = route, group, mix
