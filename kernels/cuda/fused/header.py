"""Writes `shape.h`, which specialises the kernels to one kind of layer and one launch shape."""

from collections.abc import Iterator
from dataclasses import asdict

from ....core.backend.options import STEP_ROWS
from ....core.model.config import Attention, Config, DeltaNet, Experts, LayerSpec, Mixer, Mlp, ShortConv
from ....core.model.op_types import ExpertGemv, ExpertsUp, GateLayerInput, Gemv, LayerInputs, Norm, Op
from ....core.model.ops import layer_ops, opening_ops
from ....core.model.quant import BLOCK, round_up
from ....core.model.weights import is_f32
from . import structs
from .boxes import Boxes, Wiring
from .layout import Layout, Part, title
from .packing import format_type
from .tuning import Hardware, StepTuning, Tuning, matmul_shape, row_tuning

LOG_ROWS = 1024
"""Tokens in the ring that carries results to the host."""

BIN_BITS = 12
"""Of a key, which choose its bin in the sampler's histogram."""

GEMM_ROWS = 128
"""Of an expert, that one block of the grouped GEMM takes."""

VOCAB_SLICES = 16
"""Blocks that share one row's logits, when a multi-token step samples."""

FLASH_ROWS = 128
"""Query heads, of one or more tokens, that one block of flash attention takes."""

Constants = dict[str, int | float]

_NAMED_VECTORS = "sinks conv decay_rate decay_bias head_norm choice_bias expert_scales".split()  # noqa: SIM905
_SMALL_KERNELS = {Norm: "NORM_KERNEL", LayerInputs: "LAYER_INPUTS_KERNEL", GateLayerInput: "GATE_KERNEL"}


def _values_a_lane(mixer: Attention) -> int:
    """In attention, where a head must fit in one warp."""
    return 8 if mixer.head_size <= 256 else 16


def head_row(mixer: Attention, q8_cache: bool) -> int:
    """The length of a head in the KV cache, which is padded with zeros."""
    return round_up(mixer.head_size, BLOCK if q8_cache else _values_a_lane(mixer))


def tokens_a_warp(mixer: Attention) -> int:
    """In prefill's attention, as its registers allow."""
    return 32 // _values_a_lane(mixer)


def suits_flash_attention(mixer: Mixer, f32: bool) -> bool:
    """Tensor cores take f16, 16 columns at a time, and the registers hold a head of up to 256."""
    return isinstance(mixer, Attention) and not f32 and mixer.head_size % 16 == 0 and mixer.head_size <= 256


def tile_visits(f32: bool) -> int:
    """The tokens of one expert that a block of the grouped GEMM takes."""
    return 8 if f32 else 32


def bucket_tokens(config: Config) -> int:
    """What the sampler lists for one bin of its histogram: enough for logits with a deviation of 1."""
    return round_up(config.vocab, 256) // 256


def _mixer_constants(mixer: Mixer, q8_cache: bool) -> Constants:
    match mixer:
        case Attention():
            sharpening, span = mixer.sharpening or (0.0, 1)
            return {
                "heads": mixer.heads,
                "kv_heads": mixer.kv_heads,
                "head": mixer.head_size,
                "head_row": head_row(mixer, q8_cache),
                "a_lane": _values_a_lane(mixer),
                "tokens_a_warp": tokens_a_warp(mixer),
                "windowed": bool(mixer.window),
                "score_scale": float(mixer.scale or mixer.head_size**-0.5),
                "sharpening": float(sharpening),
                "sharpening_span": span,
                **{name: getattr(mixer, name) for name in ("v_norm", "gated", "shares_kv")},
            }
        case DeltaNet():
            return {
                "key": mixer.key_size,
                "value": mixer.value_size,
                "delta_chunk": structs.DELTA_CHUNK,
                **{
                    name: getattr(mixer, name)
                    for name in ("key_heads", "value_heads", "taps", "tiled", "channels")
                },
            }
        case ShortConv():
            return {"taps": mixer.taps, "channels": mixer.channels}


def _ffn_constants(ffn: Mlp | Experts) -> Constants:
    mlp = ffn if isinstance(ffn, Mlp) else ffn.shared or ffn.dense
    experts = ffn if isinstance(ffn, Experts) else Experts(1, 1, 1)
    limit, alpha = ffn.glu.clamp or (0, 0)
    return {
        "ffn_dim": mlp.ffn_dim if mlp else 0,
        "geglu": ffn.glu.name == "geglu",
        "glu_limit": float(limit),
        "glu_alpha": float(alpha),
        "experts": experts.count,
        "used": experts.used,
        "expert_dim": experts.ffn_dim,
        "sigmoid_scores": experts.sigmoid,
        "renormalise": experts.renormalise,
        "routed_scale": float(experts.scale),
        "shared_expert": bool(experts.shared),
    }


def _op_row(layout: Layout, op: Op, wiring: Wiring) -> Constants:
    gemv = op if isinstance(op, Gemv) else None
    bias = op.multiplier if isinstance(op, Norm) else gemv and gemv.bias
    return {
        "columns": gemv.columns if gemv else op.output_size,
        **wiring._asdict(),
        "gains": layout.vector_offset(op.layer, getattr(op, "norm", None)),
        "bias": layout.vector_offset(op.layer, bias),
        "glu": int(bool(gemv and gemv.glu)),
        "experts": (1 if isinstance(op, ExpertsUp) else 2) if isinstance(op, ExpertGemv) else 0,
        "scale": float(gemv.scale) if gemv else 1.0,
    }


def _op_table(rows: list[Constants]) -> str:
    members = " ".join(f"{type(value).__name__} {name};" for name, value in rows[0].items())
    values = ", ".join("{" + ", ".join(map(_literal, row.values())) + "}" for row in rows)
    return f"struct Op {{ {members} }};\nconstexpr Op OPS[] = {{{values}}};"


def _literal(value: int | float) -> str:
    return f"{value!r}f" if isinstance(value, float) else str(int(value))


def _table_ops(layout: Layout, kind: int) -> list[Op]:
    """Those of `OPS`."""
    config = layout.weights.config
    return [*layer_ops(config, layout.first_layers[kind]), layout.lm_head.op, *opening_ops(config)]


def _matmuls(layout: Layout, kind: int) -> Iterator[tuple[Part, str]]:
    """Each matrix of this kind of layer, with the arguments that its kernels' macros start with."""
    numbers = {title(op): number for number, op in enumerate(_table_ops(layout, kind))}
    parts = {part.kernel: part for part in layout.multiplied() if layout.kind_of(part.op) == kind}
    for name, part in sorted(parts.items()):
        yield part, f"{name}, Format_{part.encoding}, {numbers[title(part.op)]}, {part.rows}"


def _kernel_lists(layout: Layout, kind: int, ops: list[Op]) -> Iterator[str]:
    """Macros that graph.cu, prefill.cu and persistent.cu expand into kernels, or into the steps of one."""
    numbers = {title(op): number for number, op in enumerate(ops)}
    decoding, prefill, native = set[str](), set[str](), "f32" if is_f32(layout.weights) else "f16"
    for part, arguments in _matmuls(layout, kind):
        op = part.op
        decoding.add(f"GEMV_KERNEL({arguments})")
        if isinstance(op, ExpertGemv):
            prefill.add(f"GROUPED_GEMM({arguments}, {'Cached' if op.glu else 'float'})")
        elif part is not layout.lm_head and part.encoding != native:
            prefill.add(f"EXPANSION_KERNEL({part.expansion_kernel}, Format_{part.encoding}, {op.columns})")
    small = {
        f"{_SMALL_KERNELS[type(op)]}({title(op)}, {numbers[title(op)]})"
        for op in ops
        if type(op) in _SMALL_KERNELS and layout.kind_of(op) == kind
    }
    yield f"#define OP_KERNELS {' '.join(sorted(decoding | small))}"
    yield f"#define PREFILL_KERNELS {' '.join(sorted(prefill | small))}"

    def step(op: Op) -> str:
        if not isinstance(op, Gemv):
            return "ATTEND()"
        return f"GEMV({op.stage}, Format_{layout.parts(op)[0].encoding}, {numbers[op.stage]}, {op.rows})"

    if layout.llama_like:
        yield f"#define LAYER_OPS(GEMV, ATTEND) {' '.join(map(step, ops[:-1]))}"
        yield weights_struct(layout).source()


def _switches(config: Config, spec: LayerSpec, kind: int, f32: bool) -> Constants:
    """What the preprocessor must know, to leave out the code that this kind of layer has no constants for."""
    return {
        "attention": isinstance(spec.mixer, Attention),
        "flash": suits_flash_attention(spec.mixer, f32),
        "delta_net": isinstance(spec.mixer, DeltaNet),
        "routed": isinstance(spec.ffn, Experts),
        "layer_input": config.layer_input_size,
        "first_kind": kind == 0,
    }


def shape_header(layout: Layout, kind: int, tuning: Tuning) -> str:
    """Layer counts, windows and the context are left out, so that validation's probe runs the same code."""
    weights, config, layer = layout.weights, layout.weights.config, layout.first_layers[kind]
    spec, boxes, own_ops = config.layers[layer], Boxes(config), layer_ops(config, layer)
    ops = _table_ops(layout, kind)
    wirings = [*boxes.layers[layer], boxes.lm_head, *boxes.opening]
    constants = {
        "dim": config.dim,
        "vocab": config.vocab,
        "norm_eps": float(config.norm_eps),
        "embedding_scale": float(config.embedding_scale),
        "logit_cap": float(config.logit_cap or 0),
        **_mixer_constants(spec.mixer, tuning.q8_cache),
        **_ffn_constants(spec.ffn),
        **{f"{name}_at": layout.vector_offset(layer, name) for name in _NAMED_VECTORS},
        "ops_a_layer": len(own_ops),
        "mix": next(number for number, op in enumerate(own_ops) if not isinstance(op, Gemv)),
        "vector_floats": layout.vector_floats,
        "stream_box": boxes.stream,
        "final_box": boxes.final,
        "shared_box": boxes.shared_expert,
        "bucket": bucket_tokens(config),
        "bin_bits": BIN_BITS,
        "log_rows": LOG_ROWS,
        "step_rows": STEP_ROWS,
        "vocab_slices": VOCAB_SLICES,
        "flash_rows": FLASH_ROWS,
        "gemm_rows": GEMM_ROWS,
        "tile_visits": tile_visits(is_f32(weights)),
    } | asdict(tuning)
    tables = {
        "Embedding": weights.embedding,
        "LmHead": weights.lm_head,
        "LayerEmbedding": weights.layer_embedding,
    }
    formats = {f"Format_{part.encoding}": part.encoding for part in layout.multiplied()}
    formats |= {f"{name}Format": table.encoding for name, table in tables.items() if table is not None}
    partial = structs.partial_struct(int(constants.get("head_row", 4)))
    lines = [
        *(
            f"#define {name.upper()} {int(value)}"
            for name, value in _switches(config, spec, kind, is_f32(weights)).items()
        ),
        *(
            f"constexpr {'float' if isinstance(value, float) else 'int'} {name.upper()} = {_literal(value)};"
            for name, value in constants.items()
        ),
        f"using Cached = {'float' if is_f32(weights) else 'Half'};",
        *(f"using {name} = {format_type(encoding)};" for name, encoding in sorted(formats.items())),
        *(struct.source() for struct in (partial, *structs.FIXED)),
        _op_table([_op_row(layout, op, wiring) for op, wiring in zip(ops, wirings, strict=True)]),
        *_kernel_lists(layout, kind, ops),
    ]
    return "\n".join(lines) + "\n"


def weights_struct(layout: Layout) -> structs.Struct:
    """For the persistent kernel: the first layer's matrices and cache, and the steps to the next layer's."""
    stages = (part.op.stage for part in (*layout.layer(0), layout.lm_head))
    more = {"layer_bytes": "long long", "state": "char*", "state_bytes": "long long", "rope": "const float2*"}
    return structs.Struct("Weights", dict.fromkeys(stages, "const char*") | more)


def decoding_sources(layout: Layout, tuning: Tuning) -> list[tuple[str, str]]:
    """For each kind of layer, the `.cu` file of a fused backend and its `shape.h`."""
    source = "persistent.cu" if tuning.persistent else "graph.cu"
    return [(source, shape_header(layout, kind, tuning)) for kind in range(len(layout.first_layers))]


def prefill_sources(layout: Layout, hardware: Hardware, tuning: Tuning) -> list[tuple[str, str]]:
    own = row_tuning(hardware, q8_cache=tuning.q8_cache, long_prefetch=tuning.long_prefetch)
    return [("prefill.cu", shape_header(layout, kind, own)) for kind in range(len(layout.first_layers))]


def step_sources(layout: Layout, hardware: Hardware, tuning: StepTuning, rows: int) -> list[tuple[str, str]]:
    """The matmuls of a step of up to `rows` tokens, a multiple of 8."""
    own = row_tuning(hardware, eager=not layout.is_quantised, prefetch_bytes=tuning.step_prefetch)

    def header(kind: int) -> str:
        kernels = (
            "STEP_MATMUL({}, {}, {}, {}, {})".format(
                arguments, *matmul_shape(part, rows, hardware, tuning, is_f32(layout.weights))
            )
            for part, arguments in _matmuls(layout, kind)
            if not isinstance(part.op, ExpertGemv)
        )
        more = f"constexpr int STEP_OCTETS = {rows // 8};\n#define STEP_MATMULS {' '.join(kernels)}\n"
        return shape_header(layout, kind, own) + more

    return [("step_matmul.cu", header(kind)) for kind in range(len(layout.first_layers))]


def step_sampler_source(layout: Layout, hardware: Hardware) -> tuple[str, str]:
    return "step_sample.cu", shape_header(layout, 0, row_tuning(hardware))
