"""The bytes and FLOPs of each stage of a token, and the kind of backend that runs them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..backend.inspection import Inspection
from ..backend.loader import LoadedBackend, Loader
from ..backend.options import BackendOptions
from ..backend.protocols import Profilable, offers
from ..model.op_types import Gemv
from ..model.ops import ops
from ..model.stages import MATMULS
from ..model.state_sizes import state_bytes_read
from ..model.weights import Weights


class Cost(NamedTuple):
    bytes: int = 0  # of weights or KV cache read, or of a copy
    flops: int = 0  # a multiplication and its addition are two, in whatever type


@dataclass(frozen=True)
class CostModel:
    setup: BackendOptions = field(default_factory=BackendOptions)
    layers: int = 0
    costs: Mapping[str, Cost] = field(
        default_factory=dict
    )  # by stage: per token, or attention's per position
    on_gpu: bool = False
    offloads_matmul: bool = False  # only its matmuls are on the GPU
    dequantises: bool = False  # its weights are held as f32
    chain_gflop_s: float | None = None
    inspection: Inspection = field(default_factory=Inspection)

    def cost(self, stage: str, positions: float) -> Cost:
        """A stage's cost in one token, whose attention covers `positions`."""
        cost = self.costs.get(stage, Cost())
        return Cost._make(round(part * positions) for part in cost) if stage == "attention" else cost

    @property
    def matmuls(self) -> Cost:
        return Cost._make(map(sum, zip(*(self.cost(stage, 0) for stage in MATMULS), strict=True)))

    @property
    def ships_weights(self) -> bool:
        """Whether the weights cross the bus for every token, so that the run's limit is the bus's."""
        return self.cost("copy_in", 0).bytes >= self.matmuls.bytes > 0


def stage_costs(weights: Weights, bytes_per_position: int = 0) -> dict[str, Cost]:
    """Each stage's cost in one token. Attention's is for one position of the KV cache."""
    nbytes, flops = Counter(attention=bytes_per_position), Counter[str]()
    for op in ops(weights.config):
        flops[op.stage] += op.flops
        if isinstance(op, Gemv):
            nbytes[op.stage] += round(
                op.share_read * sum(tensor.nbytes for tensor in weights.matrices_of(op))
            )
    return {stage: Cost(nbytes[stage], flops[stage]) for stage in flops}


def cost_model_of(loader: Loader, loaded: LoadedBackend) -> CostModel:
    weights, spec, backend = loader.held(loaded), loaded.spec, loaded.backend
    costs, inspection = {}, Inspection()
    if offers(backend, Profilable):
        costs, inspection = (
            stage_costs(
                weights, state_bytes_read(weights.config.mixers, 0, 1, backend.f32_cache)["attention"]
            ),
            backend.inspect(),
        )
    costs |= {stage: Cost(nbytes) for stage, nbytes in inspection.copied_bytes.items()}
    kind = spec.on_gpu, spec.offloads_matmul, spec.dequantises
    return CostModel(loaded.setup, len(weights.layers), costs, *kind, spec.probe.chain_gflop_s(), inspection)
