"""The tour: every backend in turn."""

from collections.abc import Callable
from dataclasses import replace

from ..backend.options import Setup
from .backend_manager import Switchboard


class Itinerary:
    def __init__(self, board: Switchboard, seconds_each: float, clock: Callable[[], float]) -> None:
        self._board, self._seconds_each, self._clock = board, seconds_each, clock
        self._home = board.wanted or Setup()
        self._visited: list[str] = []
        self._leave_at_s: float | None = None

    def saw_tokens(self) -> None:
        """A backend's time starts with its first token that counts."""
        self._leave_at_s = self._leave_at_s or self._clock() + self._seconds_each

    def proceed(self) -> bool:
        """Move on if it is time to. False at the end, when the user's own backend is selected again."""
        board = self._board
        if board.opening or not board.obstacles:
            return True
        if self._visited:
            arrived = board.active is not None and board.active.rung.id == self._visited[-1]
            staying = self._leave_at_s is None or self._clock() < self._leave_at_s
            if board.busy or (arrived and staying):
                return True
        ahead = [
            rung for rung, obstacle in board.obstacles.items() if not obstacle and rung not in self._visited
        ]
        self._visited += ahead[:1]
        self._leave_at_s = None
        board.select(replace(self._home, backend=ahead[0]) if ahead else self._home)
        board.reconcile()
        return bool(ahead)
