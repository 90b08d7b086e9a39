"""Running totals of generated tokens, and the rates that follow from them."""

from collections import Counter
from dataclasses import dataclass, field

from .protocols import TokenChunk


@dataclass
class Tally:
    tokens: int = 0
    elapsed_ns: int = 0
    bytes_read: int = 0
    _timed_tokens: int = 0
    _timed_ns: int = 0
    _kernel_ns: Counter[str] = field(default_factory=Counter)

    def add(self, chunk: TokenChunk, bytes_read: int) -> None:
        elapsed_ns = int(chunk.elapsed_ns.sum())
        self.tokens += len(chunk.tokens)
        self.elapsed_ns += elapsed_ns
        self.bytes_read += bytes_read
        if chunk.kernel_ns:
            self._timed_tokens += len(chunk.tokens)
            self._timed_ns += elapsed_ns
            self._kernel_ns.update(chunk.kernel_ns)

    @property
    def tok_s(self) -> float | None:
        return self.tokens / self.elapsed_ns * 1e9 if self.elapsed_ns else None

    @property
    def gb_s(self) -> float | None:
        return self.bytes_read / self.elapsed_ns if self.elapsed_ns and self.bytes_read else None

    @property
    def timed_token_us(self) -> float | None:
        """The mean of the tokens whose kernels were timed."""
        return self._timed_ns / self._timed_tokens / 1000 if self._timed_tokens else None

    def limit_tok_s(self, limit_gb_s: float | None) -> float | None:
        """The rate at which these tokens would come if reading their bytes were all there was to do."""
        return limit_gb_s * 1e9 * self.tokens / self.bytes_read if limit_gb_s and self.bytes_read else None

    def kernel_us(self) -> dict[str, float]:
        """The mean time of each kernel in a token. What no kernel accounts for is `other`."""
        spent = self._kernel_ns.copy()
        if (rest := self._timed_ns - spent.total()) > 0:
            spent["other"] += rest
        return {name: ns / self._timed_tokens / 1000 for name, ns in spent.items()}
