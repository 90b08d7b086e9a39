"""Which backend runs a model, and how."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BackendOptions:
    """Which backend runs a model, and how."""

    backend: str = "auto"
    precision: str = "file"
    threads: int = 1
    device: int = 0  # CUDA's number for the GPU
    block_threads: int = 16  # cuda-naive: threads a block
    resident: bool = False  # cuda-naive: keep the weights on the GPU
    revision: str = ""  # of a kernel from the lab, which can change under one name
