"""One measured speed, with what is needed to repeat it. The names follow llama-bench's where it has one."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

NOISY_ABOVE = 0.1
"""A run is flagged when the deviation of its samples is more than this share of their mean."""


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Record:
    model: str
    model_filename: str
    backend: str
    precision: str
    n_threads: int
    n_prompt: int = 0
    n_gen: int = 0
    n_depth: int = 0
    avg_ts: float | None = None
    stddev_ts: float | None = None
    samples_ts: Sequence[float] = ()
    noisy: bool | None = None
    gb_s: float | None = None  # weights and KV cache read; generation only
    limit_gb_s: float | None = None
    kernel_us: Mapping[str, float] = field(default_factory=dict)  # a token
    error: str | None = None
    method: str = "bench"  # or "live", or "window"
    model_size: int | None = None  # bytes of weights, as this backend holds them
    model_n_params: int | None = None
    random_weights: bool | None = None
    n_ctx: int | None = None
    block_threads: int | None = None  # cuda-naive only
    resident: bool | None = None
    compile_s: float | None = None
    load_s: float | None = None
    seconds: float | None = None  # wall time of a live or window run
    frames_drawn: int | None = None
    longest_stall_ms: float | None = None
    cpu_info: str = ""
    gpu_info: str | None = None
    gpu_driver: str | None = None
    gpu_clock_mhz: int | None = None
    gpu_throttling: str | None = None
    on_battery: bool | None = None
    system: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)
    test_time: str = ""  # UTC

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Record":
        """From what `asdict` gave, without any field that a later release added."""
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__ if name in fields})

    @property
    def test(self) -> str:
        """llama-bench's label: `pp512`, or `tg128 @ d4096`."""
        name = f"tg{self.n_gen}" if self.n_gen else f"pp{self.n_prompt}"
        return f"{name} @ d{self.n_depth}" if self.n_depth else name

    def with_samples(self, samples_ts: Sequence[float]) -> "Record":
        mean = statistics.fmean(samples_ts)
        deviation = statistics.stdev(samples_ts) if len(samples_ts) > 1 else None
        noisy = None if deviation is None else deviation > NOISY_ABOVE * mean
        return replace(self, samples_ts=list(samples_ts), avg_ts=mean, stddev_ts=deviation, noisy=noisy)
