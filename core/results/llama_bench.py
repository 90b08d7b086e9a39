"""llama.cpp's `llama-bench`: how a row of its output becomes a record."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..checkpoints.checkpoint import labelled
from ..checkpoints.contents import gguf_stem
from . import sheets
from .records import Record

LLAMA_BENCH = "llama-bench"  # where a backend's id would stand
MISSING = (
    "llama-bench is not on the PATH. Put it there, or say where it is: --llama-bench, or Find llama-bench."
)

# The columns that change its speed, and that a record has no field for.
SETTINGS = (
    *("backends", "devices", "n_gpu_layers", "n_cpu_moe", "split_mode", "main_gpu", "tensor_split"),
    *("n_batch", "n_ubatch", "type_k", "type_v", "flash_attn", "no_kv_offload", "no_op_offload"),
    *("cpu_mask", "cpu_strict", "poll", "use_mmap", "load_mode", "repack", "embeddings"),
)
_SHARED = (
    *("model_filename", "model_size", "model_n_params", "n_threads", "n_prompt", "n_gen", "n_depth"),
    *("samples_ts", "cpu_info", "gpu_info", "test_time"),
)
_TYPE = re.compile(r"\b(B?F16|F32|[IT]?Q\d\w*|\w+FP4|F8\w*)(?:\s[-–]\s(Small|Medium|Large))?")


def is_gguf(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"GGUF"
    return False


def _precision(model_type: str) -> str:
    """As a GGUF file names it: `llama 7B Q4_K - Medium` gives `Q4_K_M`."""
    if not (found := _TYPE.search(model_type)):
        return "unknown"
    kind, size = found.groups()
    return f"{kind}_{size[0]}" if size and (kind, size) != ("Q2_K", "Medium") else kind


def _setting(value: object) -> str:
    """The same text whether it came from CSV, from JSON or through a spreadsheet."""
    text = str(value).strip()
    with contextlib.suppress(ValueError):
        return str(int(sheets.to_truth(text)))
    with contextlib.suppress(ValueError):
        whole = sheets.to_number(text.removeprefix("-"), None, whole=True)
        return f"{'-' * text.startswith('-')}{whole:.0f}"
    return text


def to_record(row: Mapping[str, Any]) -> Record:
    """`row` has its numbers as numbers. Builds differ in their columns, so only a few are required."""
    precision, file = _precision(row.get("model_type") or ""), re.split(r"[/\\]", row["model_filename"])[-1]
    stem = gguf_stem(file)
    build = " ".join(str(row[name]) for name in ("build_number", "build_commit") if row.get(name))
    fields = {name: row[name] for name in _SHARED if row.get(name) not in (None, "")} | {
        "model": stem if precision == "unknown" else labelled(stem, precision),
        "backend": LLAMA_BENCH,
        "precision": precision,
        "settings": {name: _setting(row[name]) for name in SETTINGS if row.get(name) not in (None, "")},
        "versions": {"llama.cpp": build} if build else {},
    }
    record = Record.of(fields).with_spread(row["avg_ts"], row.get("stddev_ts") or None)
    return replace(record, gpu_info=None) if record.settings.get("backends") == "CPU" else record
