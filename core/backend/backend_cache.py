"""The backends that are loaded, so that switching back to one is instant."""

from .loader import LoadedBackend, Loader
from .options import BackendOptions
from .registry import BackendRegistry

_IDLE_SHARE = 0.25  # the share of RAM, or of VRAM, that idle backends may hold
_MOST = 12  # backends, since each may own threads


class BackendCache:
    def __init__(self, registry: BackendRegistry) -> None:
        self._registry = registry
        self._held: dict[BackendOptions, LoadedBackend] = {}  # least recently used first

    def get(self, setup: BackendOptions) -> LoadedBackend | None:
        return self._held.get(setup)

    def use(self, loaded: LoadedBackend) -> None:
        """Make `loaded` the most recently used, and close the others that are over the budget."""
        self._held.pop(loaded.setup, None)
        self._held[loaded.setup] = loaded
        for other in list(self._held.values())[:-1]:
            idle = self._idle(other.need.on_gpu, loaded)
            budget = _IDLE_SHARE * self._registry.total_bytes(other.need, other.setup.device)
            needs = [loaded.need, *(each.need for each in idle)]
            idle_bytes = sum(needs[index].beside(needs[:index]).nbytes for index in range(1, len(needs)))
            if idle_bytes > budget or len(self._held) > _MOST:
                self.close(other)

    def make_room(self, loader: Loader, setup: BackendOptions, spare: LoadedBackend | None) -> None:
        """Close backends other than `spare` until `setup` fits, or none that could help is left."""
        for loaded in self._idle(loader.need(setup).on_gpu, spare):
            if not loader.fits(setup):
                self.close(loaded)

    def close(self, loaded: LoadedBackend) -> None:
        del self._held[loaded.setup]
        loaded.close()

    def close_unusable(self) -> None:
        for loaded in list(self._held.values()):
            if loaded.spec.unavailable_reason():
                self.close(loaded)

    def clear(self) -> None:
        for loaded in list(self._held.values()):
            self.close(loaded)

    def _idle(self, on_gpu: bool, spare: LoadedBackend | None) -> list[LoadedBackend]:
        return [each for each in self._held.values() if each.need.on_gpu == on_gpu and each is not spare]
