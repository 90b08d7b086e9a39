"""Writes a shape as a GGUF that llama.cpp opens, so that both programs can be timed on one file.

The file has the shape's sizes. Its rows are random anyway, so they are not put in each family's own order.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import gguf
import numpy as np
from numpy.typing import NDArray

from ..model.config import Attention, Config, DeltaNet, Experts, LayerSpec
from ..model.families.family import attentions
from ..model.families.gguf_keys import ROPE_DIVISORS
from ..model.families.llama import GGUF_NAMES
from ..model.families.registry import FAMILIES
from ..model.families.sources import Place, Shape
from ..model.ops import layer_shapes, outer_shapes
from ..model.quant import BLOCK, Codes, Floats
from ..model.rope import Rope
from ..model.tensors import Tensor
from ..model.views import Stacked
from ..model.weights import Weights
from .roles import roles_of

TYPES = "F32", "F16", "Q8_0", "Q4_0"
"""Those that can be written. Every matrix but the routers then has that type."""

_NEVER_TURNS = 1e30  # as a divisor of a pair's frequency


def _architecture(config: Config) -> str:
    attention, routed = attentions(config)[0], bool(config.expert_layers)
    if attention.gated:
        return "qwen35" + "moe" * routed
    if attention.sinks:
        return "gpt-oss"
    if attention.v_norm:
        return "gemma4"
    if routed:
        return "qwen3moe" if attention.qk_norm else "granitemoe"
    return "llama"


def _full_attention(config: Config) -> Attention:
    return next(one for one in attentions(config) if not one.window)


def _keys(config: Config, architecture: str) -> dict[str, Any]:
    """The header's values, without the architecture's prefix."""
    full, widths = _full_attention(config), [layer.ffn.ffn_dim for layer in config.layers]
    keys: dict[str, Any] = {
        "context_length": config.context,
        "embedding_length": config.dim,
        "feed_forward_length": widths if len(set(widths)) > 1 else widths[0],
        "block_count": len(config.layers),
        "attention.head_count": full.heads,
        "attention.head_count_kv": full.kv_heads,
        "attention.key_length": full.head_size,
        "attention.value_length": full.head_size,
        "attention.layer_norm_rms_epsilon": config.norm_eps,
        "rope.freq_base": float(full.rope.theta),
        "rope.dimension_count": full.rope.dims or full.head_size,
    }
    if yarn := full.rope.yarn:
        keys["rope.scaling.type"], keys["rope.scaling.factor"] = "yarn", float(full.rope.factor)
        keys["rope.scaling.original_context_length"] = yarn.context
    if architecture == "granitemoe":
        keys["attention.scale"], keys["logit_scale"] = full.scale, 1.0
        keys["embedding_scale"], keys["residual_scale"] = float(config.embedding_scale), config.residual_scale
    if architecture == "gemma4":
        keys |= _gemma_keys(config)
    return keys | _layer_keys(config.layers[0])


def _layer_keys(first: LayerSpec) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if isinstance(experts := first.ffn, Experts):
        keys["expert_count"], keys["expert_used_count"] = experts.count, experts.used
        keys["expert_feed_forward_length"] = experts.ffn_dim
        if experts.shared:
            keys["expert_shared_feed_forward_length"] = experts.shared.ffn_dim
    if isinstance(mixer := first.mixer, DeltaNet):
        keys["ssm.group_count"], keys["ssm.time_step_rank"] = mixer.key_heads, mixer.value_heads
        keys["ssm.state_size"], keys["ssm.inner_size"] = mixer.key_size, mixer.value_dim
        keys["ssm.conv_kernel"], keys["rope.dimension_sections"] = mixer.taps, [11, 11, 10, 0]
    elif isinstance(mixer, Attention) and mixer.window:
        keys["attention.sliding_window"] = mixer.window
    return keys


def _gemma_keys(config: Config) -> dict[str, Any]:
    mixers = attentions(config)
    local = next(mixer for mixer in mixers if mixer.window)
    return {
        "attention.sliding_window_pattern": [bool(mixer.window) for mixer in mixers],
        "attention.shared_kv_layers": sum(mixer.shares_kv for mixer in mixers),
        "attention.key_length_swa": local.head_size,
        "attention.value_length_swa": local.head_size,
        "rope.dimension_count_swa": local.head_size,
        "rope.freq_base_swa": local.rope.theta,
        "embedding_length_per_layer_input": config.layer_input_size,
        "final_logit_softcapping": config.logit_cap,
    }


def _add_vocabulary(writer: gguf.GGUFWriter, vocab: int) -> None:
    """The least that both programs accept."""
    kind = gguf.TokenType
    pieces = {"<unk>": kind.UNKNOWN, "<s>": kind.CONTROL, "</s>": kind.CONTROL}
    pieces |= {f"<0x{byte:02X}>": kind.BYTE for byte in range(256)}
    pieces |= {f"▁{token}": kind.NORMAL for token in range(len(pieces), vocab)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(pieces))
    writer.add_token_types(list(pieces.values()))
    writer.add_token_scores([0.0] * len(pieces))


def _roles(name: str, weight: Any, shape: Shape, spec: LayerSpec) -> Iterator[tuple[str, Shape, Any]]:
    """The role, the shape and the values of each tensor that makes up a weight."""
    roles = roles_of(name, shape, spec)
    if name in ("router", "shared_gate"):
        yield name, shape if name == "router" else shape[1:], weight.floats()
    elif isinstance(weight, Tensor):
        yield name, roles[name], weight
    else:
        values = (weight.T if name == "conv" else weight).ravel()
        for role, column in roles.items():
            part, values = np.split(values, [math.prod(column)])
            yield role, column[:-1], part


def _tensors(weights: Weights, architecture: str) -> Iterator[tuple[str, Shape, Tensor | Floats]]:
    """By the names under which the family's reader looks for them first."""
    config = weights.config
    naming = next(one for one in FAMILIES if architecture in one.gguf_architectures).gguf_tensors
    owners = [(0, weights, outer_shapes(config))]
    owners += [(number, layer, layer_shapes(config, number)) for number, layer in enumerate(weights.layers)]
    for number, owner, shapes in owners:
        spec = config.layers[number]
        place, gated = (
            Place(number, spec, {}, (), _no_file),
            isinstance(spec.mixer, Attention) and "wz" in shapes,
        )
        for name, shape in shapes.items():
            if gated and name == "wq":  # One tensor holds the queries and their gates.
                both = Stacked([getattr(owner, part) for part in ("wq", "wz")])
                yield GGUF_NAMES[name].format(number), (both.rows, both.columns), both
            elif not (gated and name == "wz") and not (weights.tied and name == "lm_head"):
                for role, stored_shape, values in _roles(name, getattr(owner, name), shape, spec):
                    yield place.plain_names(naming[role])[0], stored_shape, values
    full = _full_attention(config)
    if full.rope.blend or full.rope.turning_pairs:
        plain, own = Rope(full.rope.theta).frequencies(full.head_size), full.rope.frequencies(full.head_size)
        divisors = np.divide(plain, own, out=np.full_like(plain, _NEVER_TURNS), where=own > 0)
        yield ROPE_DIVISORS, divisors.shape, divisors


def _no_file(name: str, shape: Shape) -> NoReturn:
    raise KeyError(name)


def _blocks(tensor: Tensor, start: int, stop: int) -> NDArray[Any]:
    """Rows as GGUF holds them. A quantised block is an f16 scale and then its codes."""
    if nibbles := tensor.nibbles(start, stop):
        codes, scales = nibbles
    elif isinstance(rows := tensor.read(start, stop), Codes):
        codes, scales = rows.codes.reshape(*rows.scales.shape, BLOCK), rows.scales.astype(np.float16)
        low, high = np.split(codes, 2, axis=-1)
        codes = low | high << 4 if tensor.encoding == "q4_0" else codes ^ np.uint8(128)
    else:
        return rows
    return np.concatenate([scales[..., None].view(np.uint8), codes], axis=-1)


def _stored(tensor: Tensor) -> NDArray[np.uint8]:
    whole = np.empty((tensor.rows, tensor.nbytes // tensor.rows), np.uint8)

    def fill(start: int, stop: int) -> None:
        whole[start:stop] = _blocks(tensor, start, stop).reshape(stop - start, -1).view(np.uint8)

    tensor.in_chunks(fill)
    return whole


def write_shape(weights: Weights, kind: str, path: Path) -> None:
    """`kind` is one of `TYPES`. One matrix is in memory at a time."""
    architecture = _architecture(weights.config)
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in _keys(weights.config, architecture).items():
        value_type = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{architecture}.{key}", value, value_type)
    _add_vocabulary(writer, weights.config.vocab)
    routers = {one for layer in weights.layers for one in (layer.router, layer.shared_gate)}
    rounded = weights.map(lambda tensor: tensor if tensor in routers else tensor.converted(kind.lower()))
    tensors = list(_tensors(rounded, architecture))
    for name, shape, values in tensors:
        stored = gguf.GGMLQuantizationType[kind if isinstance(values, Tensor) else "F32"]
        writer.add_tensor_info(name, shape, np.dtype(np.float32), values.nbytes, stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for _, _, values in tensors:
        writer.write_tensor_data(_stored(values) if isinstance(values, Tensor) else values)
    writer.close()
