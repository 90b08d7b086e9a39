"""From a model and a setup to a backend that is compiled, checked and warm."""

import logging
import time
import weakref
from dataclasses import dataclass, field, replace

import numpy as np

from ..model.finite import DamagedWeights, checked_weights, require_finite_output
from ..model.model import Model
from ..model.weights import Weights, at_precision
from ..system.errors import Cancelled, UserError, explain
from ..system.progress import Progress
from .options import Setup
from .protocols import Backend, Request
from .registry import AUTO, AUTO_ON_CPU, Ladder, Need, shortage
from .spec import Rung
from .validation import require_correct

COMPILING = "Compiling the CPU kernels for this processor, once"

_log = logging.getLogger(__name__)


def warm(rung: Rung, progress: Progress) -> None:
    """Compile what `rung` needs, in this process, unless the disk cache has it."""
    if rung.compiler and not rung.compiler.is_warm():
        progress(COMPILING, None)
        rung.compiler.warm()


@dataclass(eq=False)
class Loaded:
    backend: Backend
    rung: Rung
    setup: Setup  # settled
    precision: str  # as people know it: "file" is replaced by what the file holds
    need: Need
    compile_s: float
    load_s: float  # validation, repacking, upload and warm-up
    limit_gb_s: float | None = None  # measured when nothing else runs
    closed: bool = False

    def close(self) -> None:
        self.closed = True
        self.backend.close()

    def bytes_read(self, start: int, count: int) -> int:
        """The weights and cache that `count` tokens read, the first of them fed at position `start`."""
        positions = count * start + count * (count + 1) // 2
        return count * self.backend.bytes_per_token + positions * self.backend.bytes_per_position


@dataclass(eq=False)
class Loader:
    """Loads backends for one model. Those at one precision get the same `Weights`, so they can share."""

    ladder: Ladder
    model: Model
    context: int
    _weights: dict[str, Weights] = field(default_factory=dict)
    _objections: dict[tuple[Setup, int], str | None] = field(default_factory=dict)
    _failed: set[Setup] = field(default_factory=set)
    _loaded: weakref.WeakSet[Loaded] = field(default_factory=weakref.WeakSet)

    def at_context(self, context: int) -> "Loader":
        """A loader for another context, whose backends share weights with this one's."""
        return replace(self, context=context)

    def weights(self, precision: str) -> Weights:
        if precision not in self._weights:
            self._weights[precision] = at_precision(checked_weights(self.model), precision)
        return self._weights[precision]

    def held(self, loaded: Loaded) -> Weights:
        """The weights in the types in which `loaded` holds them."""
        return loaded.rung.as_held(self.weights(loaded.setup.precision))

    def obstacle(self, setup: Setup) -> str | None:
        """Every switch asks this of every rung, and only the rung's own part of the answer can change."""
        rung = self.ladder.rung(setup.backend)
        if reason := rung.obstacle():
            return reason
        setup = Setup(rung.id, setup.precision, device=setup.device, resident=setup.resident)
        if (case := (setup, self.context)) not in self._objections:
            self._objections[case] = self.ladder.obstacle(setup, self.weights(setup.precision), self.context)
        return self._objections[case]

    def settle(self, setup: Setup) -> Setup:
        """As `Ladder.settle`, but `auto` also passes over a GPU that cannot run this model."""
        settled = self.ladder.settle(setup)
        if setup.backend == AUTO and (settled in self._failed or self.obstacle(settled)):
            return self.ladder.settle(replace(setup, backend=AUTO_ON_CPU))
        return settled

    def require_possible(self, setup: Setup) -> None:
        if reason := self.obstacle(setup):
            raise UserError(f"{setup.backend} cannot run. {reason}")

    def need(self, setup: Setup) -> Need:
        return self.ladder.need(setup, self.weights(setup.precision), self.context)

    def fits(self, setup: Setup) -> bool:
        """Whether `setup` fits beside what is loaded now."""
        need = self._added_need(setup)
        return need.nbytes <= self.ladder.free_bytes(need, setup.device)

    def require_room(self, setup: Setup) -> None:
        self.require_possible(setup)
        if not self.fits(setup):
            raise self._shortage(setup)

    def _added_need(self, setup: Setup) -> Need:
        return self.need(setup).beside(loaded.need for loaded in self._loaded if not loaded.closed)

    def _shortage(self, setup: Setup) -> UserError:
        rung, need = self.ladder.rung(setup.backend), self._added_need(setup)
        return UserError(shortage(rung, need, self.ladder.free_bytes(need, setup.device), "free"))

    def precision(self, setup: Setup) -> str:
        return self.model.stored_as if setup.precision == "file" else setup.precision

    def load(self, setup: Setup, progress: Progress) -> Loaded:
        """If `auto` meant the GPU and that fails to load, it means the CPU from then on."""
        settled = self.settle(setup)
        try:
            return self._load(settled, progress)
        except (Cancelled, DamagedWeights):
            raise
        except Exception as error:
            self._failed.add(settled)
            if self.settle(setup) == settled:
                raise
            _log.warning("%s did not load, so auto is %s. %s", settled.backend, AUTO_ON_CPU, explain(error))
        return self.load(setup, progress)

    def _load(self, setup: Setup, progress: Progress) -> Loaded:
        self.model.require_unchanged()
        self.require_room(setup)
        rung, weights, need = self.ladder.rung(setup.backend), self.weights(setup.precision), self.need(setup)
        start = time.perf_counter()
        warm(rung, progress)
        compiled = time.perf_counter()
        try:
            require_correct(self.ladder, setup, weights, progress)
            backend = rung.load(weights, setup, self.context, progress)
        except MemoryError as error:
            raise self._shortage(setup) from error
        try:
            for batch in backend.generate(Request(0, np.zeros(1, np.float32))):
                require_finite_output(self.model, batch.probabilities)
            backend.truncate(0)
        except BaseException:
            backend.close()
            raise
        load_s = time.perf_counter() - compiled
        loaded = Loaded(backend, rung, setup, self.precision(setup), need, compiled - start, load_s)
        self._loaded.add(loaded)
        return loaded
