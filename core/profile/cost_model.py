"""What is being profiled: the work in each stage of its tokens, and what runs them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..backend.inspection import Inspection
from ..backend.loader import LoadedBackend, Loader
from ..backend.options import BackendOptions
from ..model.stages import MATMULS
from ..model.tensors import Tensor
from ..model.weights import Weights

_MATRICES = {"qkv": ("wq", "wk", "wv"), "out": ("wo",), "gate_up": ("gate", "up"), "down": ("down",)}


class Cost(NamedTuple):
    bytes: int = 0  # of weights or KV cache read, or of a copy
    flops: int = 0  # a multiplication and its addition are two, in whatever type


@dataclass(frozen=True)
class CostModel:
    setup: BackendOptions = field(default_factory=BackendOptions)
    layers: int = 0
    costs: Mapping[str, Cost] = field(default_factory=dict)  # a token, by stage; attention's are a position
    on_gpu: bool = False
    hosted: bool = False  # only its matmuls are on the GPU
    expanded: bool = False  # its weights are held as f32
    chain_gflop_s: float | None = None
    inspection: Inspection = field(default_factory=Inspection)

    def cost(self, stage: str, positions: float) -> Cost:
        """Of one token, whose attention covers `positions`."""
        cost = self.costs.get(stage, Cost())
        return Cost._make(round(part * positions) for part in cost) if stage == "attention" else cost

    @property
    def matmuls(self) -> Cost:
        return Cost._make(map(sum, zip(*(self.cost(stage, 0) for stage in MATMULS), strict=True)))

    @property
    def ships_weights(self) -> bool:
        """Whether the weights cross the bus for every token, so that the run's limit is the bus's."""
        return self.cost("copy_in", 0).bytes >= self.matmuls.bytes > 0


def matmul_costs(weights: Weights) -> dict[str, Cost]:
    """Of one token, by stage."""

    def cost(tensors: list[Tensor]) -> Cost:
        count = sum(tensor.rows * tensor.columns for tensor in tensors)
        return Cost(sum(tensor.nbytes for tensor in tensors), 2 * count)

    return {
        stage: cost([getattr(layer, name) for layer in weights.layers for name in names])
        for stage, names in _MATRICES.items()
    } | {"logits": cost([weights.lm_head])}


def cost_model_of(loader: Loader, loaded: LoadedBackend) -> CostModel:
    weights, spec, inspection = loader.held(loaded), loaded.spec, loaded.backend.inspect()
    costs = matmul_costs(weights)
    costs |= {stage: Cost(nbytes) for stage, nbytes in inspection.copied_bytes.items()}
    config = weights.config
    costs["attention"] = Cost(loaded.backend.bytes_per_position, 4 * config.layers * config.q_dim)
    kind = spec.on_gpu, spec.offloads_matmul, spec.dequantises
    return CostModel(loaded.setup, config.layers, costs, *kind, spec.probe.chain_gflop_s(), inspection)
