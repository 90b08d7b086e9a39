"""The figures that a diagnosis is worked out from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from .drafting import Drafting


@dataclass(frozen=True)
class Evidence:
    """The figures of a mean token, or of a batch's mean step. None is what was not measured."""

    kernel_us: Mapping[str, float]
    gb_s: float | None = None
    limit_gb_s: float | None = None
    matmul_bytes: int = 0
    matmul_flops: int = 0
    matmuls: int = 0  # how many matmul stages a token has
    threads: int = 1
    idle_share: float = 0  # the share of the time in which the mean worker of a spinning pool does no work
    chain_gflop_s: float | None = None
    dequantises: bool = False  # a simple backend, whose pass is Python and always reads f32
    on_gpu: bool = False
    on_battery: bool | None = None
    throttling: str | None = None  # the reasons that NVML gives
    memory_share: float | None = None  # of the GPU's memory, in use
    other_gpu_share: float | None = None  # of the GPU's time, which other programs had
    memory_gb_s: float | None = None  # VRAM's bandwidth, if the weights are meant to be resident there
    cores: int | None = None  # usable cores, each worth one thread
    busy: bool | None = None  # other programs took CPU time that the run wanted
    other_cores: float | None = None  # how many cores those programs used
    core_share: float | None = None  # the share of a core that each of our threads got
    tunables: Collection[str] = ()  # those that the advice may change
    external: bool = False  # another program's engine, which runs the file as it is stored
    sequences: int = 1
    weight_reuse: float = 1  # the tokens that each weight is multiplied by, once it has been read
    roof_gflop_s: float | None = None  # the arithmetic roof for the matmuls' type
    drafting: Drafting | None = None
    fixed_drafts: bool = False  # their length does not adapt
    cache_share: float | None = None  # the KV cache's, of the bytes read
    kv_type: str | None = None
    depth: int = 0  # the mean position
    stage_pass_cost: float = 0  # what timing `kernel_us` added to a token, if that took a separate pass

    @property
    def weight_bytes(self) -> float | None:
        """The bytes of one weight, which takes two FLOP for each token."""
        return 2 * self.matmul_bytes * self.weight_reuse / self.matmul_flops if self.matmul_flops else None
