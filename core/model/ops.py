"""The work of one token, as a list of fused steps. This is the only place that gives their order.

The CPU's token loop, the CUDA graph, CUDA prefill and the persistent kernel all follow this list, and so do
timing labels, bytes, FLOPs and the shapes of the weights. `kernels/reference/forward.py` is written by hand,
apart from it, so that each checks the other.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

from .config import Attention, Config, DeltaNet, Experts, Mixer, Mlp, ShortConv
from .op_types import (
    RESIDUAL,
    Attend,
    Convolve,
    DeltaRule,
    ExpertsDown,
    ExpertsUp,
    GateLayerInput,
    Gemv,
    LayerInputs,
    Norm,
    Op,
    Shapes,
)


def _mixer(config: Config, layer: int, mixer: Mixer, output: str) -> Iterator[Op]:
    dim, out_bias = config.dim, None
    project = functools.partial(Gemv, layer=layer, input=RESIDUAL, columns=dim, norm="attention_norm")
    match mixer:
        case Attention():
            matrices = {"wq": mixer.q_dim}
            if not mixer.shares_kv:
                matrices |= {"wk": mixer.kv_dim, "wv": mixer.kv_dim}
            if mixer.gated:
                matrices["wz"] = mixer.q_dim
            yield project("qkv", output="qkv", matrices=matrices, bias="qkv_bias" if mixer.qkv_bias else None)
            mixing = Attend(layer, "qkv", "mixed", mixer, config.kv_layer(layer))
            out_bias = "out_bias" if mixer.out_bias else None
        case DeltaNet():
            heads = mixer.value_heads
            matrices = {"w_in": mixer.channels, "wz": mixer.value_dim, "wb": heads, "wa": heads}
            yield project("in_proj", output="projected", matrices=matrices)
            mixing = DeltaRule(layer, "projected", "mixed", mixer)
        case ShortConv():
            yield project("in_proj", output="projected", matrices={"w_in": 3 * mixer.channels})
            mixing = Convolve(layer, "projected", "mixed", mixer)
    yield mixing
    scale = config.residual_scale
    yield Gemv("out", layer, "mixed", output, mixing.output_size, {"wo": dim}, bias=out_bias, scale=scale)


def _mlp(dim: int, layer: int, mlp: Mlp, output: str, scale: float = 1.0) -> Iterator[Op]:
    gate_up = {"gate": mlp.ffn_dim, "up": mlp.ffn_dim}
    yield Gemv("gate_up", layer, RESIDUAL, "hidden", dim, gate_up, norm="ffn_norm", glu=mlp.glu)
    yield Gemv("down", layer, "hidden", output, mlp.ffn_dim, {"down": dim}, scale=scale)


def _experts(config: Config, layer: int, spec: Experts, output: str) -> Iterator[Op]:
    dim = config.dim
    router_norm, experts_norm = ("router_norm", "experts_norm") if spec.dense else ("ffn_norm", "ffn_norm")
    router_bias, up_bias, down_bias = (
        name if spec.biases else None for name in ("router_bias", "experts_gate_up_bias", "experts_down_bias")
    )
    router = {"router": spec.count} | ({"shared_gate": 1} if spec.shared else {})
    yield Gemv("router", layer, RESIDUAL, "scores", dim, router, norm=router_norm, bias=router_bias)
    if spec.shared:
        yield from _mlp(dim, layer, spec.shared, "shared")
    gate_up = {"experts_gate": spec.ffn_dim, "experts_up": spec.ffn_dim}
    yield ExpertsUp(
        *("experts", layer, RESIDUAL, "experts", dim, gate_up, experts_norm, up_bias, spec.glu),
        spec=spec,
        scores="scores",
    )
    yield ExpertsDown(
        *("experts", layer, "experts", output, spec.ffn_dim, {"experts_down": dim}),
        bias=down_bias,
        scale=config.residual_scale,
        spec=spec,
        scores="scores",
        shared="shared" if spec.shared else None,
    )


def _ffn(config: Config, layer: int, ffn: Mlp | Experts, output: str) -> Iterator[Op]:
    dim = config.dim
    if isinstance(ffn, Mlp):
        yield from _mlp(dim, layer, ffn, output, config.residual_scale)
    elif ffn.dense:
        yield from _mlp(dim, layer, ffn.dense, "branch")
        yield Norm(layer, "branch", output, dim, "dense_post_norm", adds=False)
        yield from _experts(config, layer, ffn, "branch")
        yield Norm(layer, "branch", output, dim, "experts_post_norm")
    else:
        yield from _experts(config, layer, ffn, output)


def _layer_input(dim: int, layer: int, size: int) -> Iterator[Op]:
    yield Gemv("layer_inputs", layer, RESIDUAL, "layer_gate", dim, {"layer_gate": size})
    yield GateLayerInput(layer, "layer_gate", "layer_input", size, "layer_inputs")
    yield Gemv("layer_inputs", layer, "layer_input", "result", size, {"layer_out": dim})
    yield Norm(layer, "result", RESIDUAL, dim, "layer_post_norm")


def layer_ops(config: Config, layer: int) -> tuple[Op, ...]:
    dim, spec = config.dim, config.layers[layer]
    output = "result" if spec.post_norms else RESIDUAL
    steps = list(_mixer(config, layer, spec.mixer, output))
    if spec.post_norms:
        steps.append(Norm(layer, output, RESIDUAL, dim, "attention_post_norm"))
    steps += _ffn(config, layer, spec.ffn, output)
    if spec.post_norms:
        steps.append(Norm(layer, output, RESIDUAL, dim, "ffn_post_norm"))
    if config.layer_input_size:
        steps += _layer_input(dim, layer, config.layer_input_size)
    if spec.scaled:
        steps.append(replace(steps.pop(), multiplier="multiplier"))
    return tuple(steps)


def opening_ops(config: Config) -> tuple[Op, ...]:
    """What comes before the first layer. Their weights are the network's, so their layer is the lm_head's."""
    if not (size := config.layer_input_size):
        return ()
    layers, dim = len(config.layers), config.dim
    projection = {"layer_projection": layers * size}
    return (
        Gemv("layer_inputs", layers, RESIDUAL, "layer_projection", dim, projection, scale=dim**-0.5),
        LayerInputs(layers, "layer_projection", "layer_inputs", layers, size),
    )


def lm_head_op(config: Config) -> Gemv:
    layer, matrices = len(config.layers), {"lm_head": config.vocab}
    return Gemv("logits", layer, RESIDUAL, "logits", config.dim, matrices, "final_norm", cap=config.logit_cap)


@functools.lru_cache(16)
def ops(config: Config) -> tuple[Op, ...]:
    """Everything between the embedding look-up and the sampler."""
    layers = (op for layer in range(len(config.layers)) for op in layer_ops(config, layer))
    return *opening_ops(config), *layers, lm_head_op(config)


def prefill_ops(config: Config) -> tuple[Op, ...]:
    """Those up to the last that changes the sequence's state. Prefill has no use for what follows it."""
    every = ops(config)
    keeps_state = (
        isinstance(op, DeltaRule | Convolve) or (isinstance(op, Attend) and not op.spec.shares_kv)
        for op in every
    )
    return every[: max(number for number, keeps in enumerate(keeps_state, 1) if keeps)]


def gemvs(config: Config) -> list[Gemv]:
    return [op for op in ops(config) if isinstance(op, Gemv)]


def layer_shapes(config: Config, layer: int) -> Shapes:
    """The shape of each of a layer's weights, in the order in which a token reads them."""
    return {name: shape for op in layer_ops(config, layer) for name, shape in op.weight_shapes().items()}


def outer_shapes(config: Config) -> Shapes:
    """The shapes of the weights that belong to no layer."""
    shapes: Shapes = {"embedding": (config.vocab, config.dim)}
    if config.layer_input_size:
        shapes["layer_embedding"] = config.vocab, len(config.layers) * config.layer_input_size
    for op in (*opening_ops(config), lm_head_op(config)):
        shapes |= op.weight_shapes()
    return shapes
