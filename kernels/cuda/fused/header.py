"""Writes `shape.h`, which specialises the kernels to one model and one launch shape."""

from dataclasses import asdict

from ....core.model.config import Config
from ....core.model.quant import BLOCK, round_up
from ....core.model.weights import is_f32
from .layout import Layout
from .packing import format_type
from .tuning import Tuning

LOG_ROWS = 1024
"""Tokens in the ring that carries results to the host."""


def mailbox_floats(config: Config) -> int:
    return round_up(max(config.dim, config.ffn_dim, config.q_dim + 2 * config.kv_dim), BLOCK)


def shelf_tokens(config: Config) -> int:
    """What the sampler lists for one bin of its histogram: enough for logits with a deviation of 1."""
    return round_up(config.vocab, 256) // 256


def shape_header(layout: Layout, tuning: Tuning | None = None) -> str:
    """The layer count and the context are left out, so that a model cut short runs the very same code."""
    weights, config = layout.weights, layout.weights.config
    constants = {
        "dim": config.dim,
        "hidden": config.ffn_dim,
        "heads": config.heads,
        "kv_heads": config.kv_heads,
        "head": config.head_size,
        "vocab": config.vocab,
        "mailbox": mailbox_floats(config),
        "shelf": shelf_tokens(config),
        "log_rows": LOG_ROWS,
        "has_bias": any(each.qkv_bias is not None or each.out_bias is not None for each in weights.layers),
        "has_qk_norm": weights.layers[0].qk_norm is not None,
    } | (asdict(tuning) if tuning else {"threads": Tuning.threads})
    parts = layout.multiplied()
    projections = {f"PROJECTION({p.kernel}, Format_{p.encoding}, {p.stage.upper()}, {p.rows})" for p in parts}
    expansions = {f"EXPANSION({p.expansion_kernel}, Format_{p.encoding}, {p.columns})" for p in parts[:-1]}
    roles = {part.stage.title().replace("_", ""): part for part in (*layout.layers[0], layout.lm_head)}
    roles["Embedding"] = layout.embedding
    encodings = sorted({part.encoding for part in (*parts, layout.embedding)})
    lines = [
        *(f"constexpr int {name.upper()} = {int(value)};" for name, value in constants.items()),
        f"constexpr float NORM_EPS = {float(config.norm_eps)!r};",
        f"using Cached = {'float' if is_f32(weights) else 'Half'};",
        *(f"using Format_{encoding} = {format_type(encoding)};" for encoding in encodings),
        *(f"using {role}Format = Format_{part.encoding};" for role, part in roles.items()),
        f"#define PROJECTIONS {' '.join(sorted(projections))}",
        f"#define EXPANSIONS {' '.join(sorted(expansions))}",
    ]
    return "\n".join(lines) + "\n"


def decoding_source(layout: Layout, tuning: Tuning) -> tuple[str, str]:
    """The `.cu` file of a fused backend, and its `shape.h`."""
    return "persistent.cu" if tuning.persistent else "graph.cu", shape_header(layout, tuning)
