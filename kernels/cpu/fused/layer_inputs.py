"""Gemma's per-layer embeddings: making them for a token, and gating one layer's."""

import numpy as np

from ..codegen.jit import floats, ints, record_in
from .records import LAYER_INPUTS, Run
from .steps import glu, look_up, rms_norm, round_input, row, scale, scale_add, this_step

layer_inputs_at = record_in(LAYER_INPUTS)


def layer_inputs(run: Run, me: int, token: int) -> None:
    step = this_step(run)
    own, projected, out = layer_inputs_at(step.details, 0), row(step.input, token), row(step.output, token)
    width = own.layers * own.size
    for layer in range(own.layers):
        part = floats(projected, layer * own.size)
        rms_norm(run, part, part, own.gains, own.size)
    look_up(own.table, ints(run.tokens, token)[0], out)
    scale_add(out, out, np.sqrt(own.size), projected, width)
    scale(out, out, np.sqrt(0.5), width)


def gate_layer_input(run: Run, me: int, token: int) -> None:
    step = this_step(run)
    own = layer_inputs_at(step.details, 0)
    embedding = floats(row(own.all, token), step.layer * own.size)
    glu(row(step.output, token), row(step.input, token), embedding, floats(own.glu, 0), own.size)
    round_input(step.output, token)


STEPS = layer_inputs, gate_layer_input
