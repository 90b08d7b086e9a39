"""The backends that are loaded, so that switching back to one is instant."""

from .loader import Loaded, Loader
from .options import Setup
from .registry import Ladder

_IDLE_SHARE = 0.25  # of a memory, that backends not in use may hold
_MOST = 12  # each may own threads


class Shelf:
    def __init__(self, ladder: Ladder) -> None:
        self._ladder = ladder
        self._held: dict[Setup, Loaded] = {}  # least recently used first

    def get(self, setup: Setup) -> Loaded | None:
        return self._held.get(setup)

    def use(self, loaded: Loaded) -> None:
        """Make `loaded` the most recently used, and close the others that are over the budget."""
        self._held.pop(loaded.setup, None)
        self._held[loaded.setup] = loaded
        for other in list(self._held.values())[:-1]:
            idle = self._idle(other.need.on_gpu, loaded)
            budget = _IDLE_SHARE * self._ladder.total_bytes(other.need, other.setup.device)
            needs = [loaded.need, *(each.need for each in idle)]
            idle_bytes = sum(needs[index].beside(needs[:index]).nbytes for index in range(1, len(needs)))
            if idle_bytes > budget or len(self._held) > _MOST:
                self.close(other)

    def make_room(self, loader: Loader, setup: Setup, spare: Loaded | None) -> None:
        """Close backends other than `spare` until `setup` fits, or none that could help is left."""
        for loaded in self._idle(loader.need(setup).on_gpu, spare):
            if not loader.fits(setup):
                self.close(loaded)

    def close(self, loaded: Loaded) -> None:
        del self._held[loaded.setup]
        loaded.close()

    def close_unusable(self) -> None:
        for loaded in list(self._held.values()):
            if loaded.rung.obstacle():
                self.close(loaded)

    def clear(self) -> None:
        for loaded in list(self._held.values()):
            self.close(loaded)

    def _idle(self, on_gpu: bool, spare: Loaded | None) -> list[Loaded]:
        return [each for each in self._held.values() if each.need.on_gpu == on_gpu and each is not spare]
