"""Notices when decoding beats the bandwidth limit, which must then have been measured on a busy machine."""

from ..backend.protocols import TokenChunk
from ..backend.tally import Tally

PERIOD_NS = 500_000_000
TRIES = 3  # few, as each interrupts the backend, and a model that fits a cache may always beat its limit


class Overrun:
    def __init__(self) -> None:
        self._recent, self._tries_left = Tally(), TRIES

    def calls_for_measuring(self, chunk: TokenChunk, bytes_read: int, limit_gb_s: float) -> bool:
        self._recent.add(chunk, bytes_read)
        if self._recent.elapsed_ns < PERIOD_NS:
            return False
        gb_s, self._recent = self._recent.gb_s or 0, Tally()
        due = gb_s > limit_gb_s and self._tries_left > 0
        self._tries_left -= due
        return due
