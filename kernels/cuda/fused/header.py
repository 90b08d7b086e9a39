"""Writes `shape.h`, which specialises the kernels to one model's ops and one launch shape."""

from collections.abc import Sequence
from dataclasses import asdict

from ....core.model.config import Config
from ....core.model.op_types import RESIDUAL, Attend, Gemv, Op
from ....core.model.ops import layer_ops
from ....core.model.quant import BLOCK, round_up
from ....core.model.weights import is_f32
from . import structs
from .layout import Layout
from .packing import format_type
from .tuning import Tuning

LOG_ROWS = 1024
"""Tokens in the ring that carries results to the host."""

BIN_BITS = 12
"""Of a key, which choose its bin in the sampler's histogram."""


def head_row(config: Config) -> int:
    """The length of a head in the KV cache, which is padded with zeros."""
    return round_up(config.layers[0].mixer.head_size, 8)


def mailbox_floats(config: Config) -> int:
    return round_up(max(op.output_size for op in layer_ops(config, 0)), BLOCK)


def bucket_tokens(config: Config) -> int:
    """What the sampler lists for one bin of its histogram: enough for logits with a deviation of 1."""
    return round_up(config.vocab, 256) // 256


def _writer(ops: Sequence[Op], reader: int, activation: str) -> int:
    """The number of the last op before `reader` that writes `activation`, perhaps in the layer before."""
    earlier = (number % len(ops) for number in range(reader - 1, reader - 1 - len(ops), -1))
    return next(number for number in earlier if ops[number].output == activation)


def _op_table(layout: Layout) -> str:
    """A layer's ops and then the lm_head, as `Op`s. Each op writes to the mailbox of its own number."""
    ops, rows = layout.layer_ops, []
    for number, op in enumerate((*ops, layout.lm_head.op)):
        gemv = op if isinstance(op, Gemv) else None
        fields = {
            "columns": gemv.columns if gemv else 0,
            "input": _writer(ops, number, op.input) if number < len(ops) else number,
            "residual": _writer(ops, number, RESIDUAL) if op.output == RESIDUAL else -1,
            "gains": layout.vector_offset(op.norm),
            "bias": layout.vector_offset(gemv and gemv.bias),
            "swiglu": int(bool(gemv and gemv.glu)),
        }
        rows.append(fields)
    values = ", ".join("{" + ", ".join(map(str, row.values())) + "}" for row in rows)
    return f"struct Op {{ int {', '.join(rows[0])}; }};\nconstexpr Op OPS[] = {{{values}}};"


def _kernel_lists(layout: Layout) -> list[str]:
    """Macros that graph.cu, prefill.cu and persistent.cu expand into kernels, or into the steps of one."""
    numbers = {op.stage: number for number, op in enumerate((*layout.layer_ops, layout.lm_head.op))}
    parts = layout.multiplied()
    gemvs = {f"GEMV_KERNEL({p.kernel}, Format_{p.encoding}, {numbers[p.op.stage]}, {p.rows})" for p in parts}
    expansions = {f"EXPANSION({p.expansion_kernel}, Format_{p.encoding}, {p.op.columns})" for p in parts[:-1]}

    def step(op: Op) -> str:
        if isinstance(op, Attend):
            return "ATTENTION()"
        return f"GEMV({op.stage}, Format_{layout.parts(op)[0].encoding}, {numbers[op.stage]}, {op.rows})"

    return [
        f"#define GEMV_KERNELS {' '.join(sorted(gemvs))}",
        f"#define EXPANSIONS {' '.join(sorted(expansions))}",
        f"#define LAYER_OPS(GEMV, ATTENTION) {' '.join(map(step, layout.layer_ops))}",
    ]


def shape_header(layout: Layout, tuning: Tuning | None = None) -> str:
    """The layer count and the context are left out, so that validation's probe runs the very same code."""
    weights, config = layout.weights, layout.weights.config
    mixer = config.layers[0].mixer
    constants = {
        "dim": config.dim,
        "ffn_dim": config.layers[0].ffn.ffn_dim,
        "heads": mixer.heads,
        "kv_heads": mixer.kv_heads,
        "head": mixer.head_size,
        "head_row": head_row(config),
        "vocab": config.vocab,
        "ops_a_layer": len(layout.layer_ops),
        "attend": next(number for number, op in enumerate(layout.layer_ops) if isinstance(op, Attend)),
        "vector_floats": layout.vector_floats,
        "mailbox": mailbox_floats(config),
        "bucket": bucket_tokens(config),
        "bin_bits": BIN_BITS,
        "log_rows": LOG_ROWS,
    } | (asdict(tuning) if tuning else {"threads": Tuning.threads})
    encodings = sorted({part.encoding for part in (*layout.multiplied(), layout.embedding)})
    shared = structs.CONTROL, structs.BEST, structs.partial_struct(head_row(config)), structs.MATRIX
    lines = [
        *(f"constexpr int {name.upper()} = {int(value)};" for name, value in constants.items()),
        f"constexpr float NORM_EPS = {float(config.norm_eps)!r};",
        f"using Cached = {'float' if is_f32(weights) else 'Half'};",
        *(f"using Format_{encoding} = {format_type(encoding)};" for encoding in encodings),
        f"using EmbeddingFormat = Format_{layout.embedding.encoding};",
        f"using LmHeadFormat = Format_{layout.lm_head.encoding};",
        *(struct.source() for struct in (*shared, structs.MODEL, weights_struct(layout))),
        _op_table(layout),
        *_kernel_lists(layout),
    ]
    return "\n".join(lines) + "\n"


def weights_struct(layout: Layout) -> structs.Struct:
    """For the persistent kernel: the first layer's matrices and the lm_head, and the size of a layer."""
    stages = (part.op.stage for part in (*layout.layer(0), layout.lm_head))
    return structs.Struct("Weights", dict.fromkeys(stages, "const char*") | {"layer_bytes": "long long"})


def decoding_source(layout: Layout, tuning: Tuning) -> tuple[str, str]:
    """The `.cu` file of a fused backend, and its `shape.h`."""
    return "persistent.cu" if tuning.persistent else "graph.cu", shape_header(layout, tuning)
