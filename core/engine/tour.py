"""The tour: every backend in turn."""

from collections.abc import Callable
from dataclasses import replace

from ..backend.options import BackendOptions
from .backend_manager import BackendManager


class TourProgress:
    def __init__(self, manager: BackendManager, seconds_each: float, clock: Callable[[], float]) -> None:
        self._manager, self._seconds_each, self._clock = manager, seconds_each, clock
        self._home = manager.wanted or BackendOptions()
        self._visited: list[str] = []
        self._leave_at_s: float | None = None

    def saw_tokens(self) -> None:
        """A backend's time starts with its first token that is not provisional."""
        self._leave_at_s = self._leave_at_s or self._clock() + self._seconds_each

    def proceed(self) -> bool:
        """Move on if it is time to. False at the end, when the user's own backend is selected again."""
        manager = self._manager
        if manager.opening or not manager.unavailable_reasons:
            return True
        if self._visited:
            arrived = manager.active is not None and manager.active.spec.id == self._visited[-1]
            staying = self._leave_at_s is None or self._clock() < self._leave_at_s
            if manager.busy or (arrived and staying):
                return True
        ahead = [
            backend
            for backend, reason in manager.unavailable_reasons.items()
            if not reason and backend not in self._visited
        ]
        self._visited += ahead[:1]
        self._leave_at_s = None
        manager.select(replace(self._home, backend=ahead[0]) if ahead else self._home)
        manager.reconcile()
        return bool(ahead)
