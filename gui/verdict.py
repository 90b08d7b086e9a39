"""One sentence on what holds a run back, worked out from its measured figures."""

from collections import defaultdict
from collections.abc import Mapping

from ..core.figures import percent
from ..core.results.records import Record
from ..core.stages import MATMULS, main_stage

_AT_THE_LIMIT = 0.7

# stages: how a sentence opens when they take the most time
_CAUSES = {
    MATMULS: "Held back by the matmuls: they take",
    ("copy_in", "copy_out"): "Held back by the bus: copies to and from the GPU take",
    ("launch",): "Held back by launches: the GPU waits for the host for",
    ("wait",): "Held back by waiting: threads wake and wait for each other for",
    ("attention",): "Held back by attention: going through the KV cache takes",
    ("sample",): "Held back by sampling: choosing the next token takes",
    (
        "embed",
        "norm",
        "rope",
        "swiglu",
        "other",
    ): "Held back by overhead: the small steps between matmuls take",
}


def stage_us(kernel_us: Mapping[str, float]) -> dict[str, float]:
    """The time of each stage; a fused kernel counts under its main one."""
    spent: dict[str, float] = defaultdict(float)
    for kernel, us in kernel_us.items():
        spent[main_stage(kernel)] += us
    return dict(spent)


def share_of_limit(gb_s: float | None, limit_gb_s: float | None) -> float | None:
    return gb_s / limit_gb_s if gb_s and limit_gb_s else None


def verdict(record: Record) -> str:
    share, spent = share_of_limit(record.gb_s, record.limit_gb_s), stage_us(record.kernel_us)
    if share and share >= _AT_THE_LIMIT:
        return f"Memory-bound: it reads at {percent(share)} of the limit, so only fewer bytes can help much."
    if not (total := sum(spent.values())):
        return "This backend has not timed its kernels yet."
    stages = max(_CAUSES, key=lambda stages: sum(spent.get(stage, 0) for stage in stages))
    cause = f"{_CAUSES[stages]} {percent(sum(spent.get(stage, 0) for stage in stages) / total)} of a token"
    return (
        f"{cause}, and {percent(1 - share)} of the bandwidth goes unused."
        if share and stages == MATMULS
        else f"{cause}."
    )
