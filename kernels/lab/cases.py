"""A study at one size: its inputs, the float64 answer, and the check of a kernel's output against that."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.lab.sources import Source
from ...core.lab.studies import Size
from ...core.system.errors import UserError
from . import scripts

POISON = 0x7FC0DEAD  # a NaN that no arithmetic makes: it fills each output, and the guards around each array
GUARD_WORDS = 16 << 10
_TOLERANCE = 1e-4  # of the largest expected value
_CHUNK = 1 << 16


class Wrong(UserError):
    """A kernel ran, and failed the check."""


@dataclass(frozen=True)
class StudyCase:
    inputs: Sequence[np.ndarray]
    expected: np.ndarray  # worked out in float64, and then rounded
    nbytes: int
    flops: int
    tolerance: float

    @functools.cached_property
    def _largest(self) -> float:
        return max(float(self.expected.max(initial=0)), -float(self.expected.min(initial=0))) or 1.0

    def _place(self, index: Any) -> str:
        return f"out[{', '.join(map(str, np.unravel_index(index, self.expected.shape)))}]"

    def error_of(self, out: np.ndarray) -> float:
        """The largest error as a share of the largest expected value, if that is within the tolerance."""
        if out.shape != self.expected.shape:
            raise Wrong(f"Its result has the shape {out.shape}, not {self.expected.shape}.")
        actual, expected = np.ravel(out.astype(np.float32, copy=False)), self.expected.reshape(-1)
        with np.errstate(all="ignore"):
            chunks = (slice(first, first + _CHUNK) for first in range(0, len(actual), _CHUNK))
            worst = np.max([np.abs(actual[chunk] - expected[chunk]).max() for chunk in chunks], initial=0)
            if worst <= self.tolerance * self._largest:
                return float(worst) / self._largest
            errors = np.abs(actual - expected)
        for faulty, fault in (
            (actual.view(np.uint32) == POISON, "never written, or made from memory that was not set"),
            (~np.isfinite(actual), "NaN or infinite"),
            (errors > self.tolerance * self._largest, "wrong"),
        ):
            if count := np.count_nonzero(faulty):
                first = faulty.argmax()
                raise Wrong(
                    f"{count:,} of {len(actual):,} outputs are {fault}. The first is "
                    f"{self._place(first)}: {actual[first]:.7g} for {expected[first]:.7g}."
                )
        raise UserError("The study's reference gives NaN.")


class StudyCases:
    """Runs a study's file. Whatever goes wrong in it is a `UserError` that names the line."""

    def __init__(self, study: Source, data: str = "") -> None:
        self._study, self._data = study, str(Path(data).expanduser()) if data else None
        self._size: Size | None = None
        self._inputs: list[np.ndarray] = []
        self._made: dict[str, StudyCase] = {}
        with self._blaming():
            self._module = scripts.load(study)

    @contextlib.contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise UserError(f"There is not enough memory for {self._study.name} at this size.") from None
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            raise UserError(scripts.blame(self._study, error)) from error

    def _call(self, function: str, arguments: Sequence[Any], size: Size) -> Any:
        with self._blaming():
            return scripts.bound(getattr(self._module, function), arguments, {**size, "path": self._data})()

    def sizes(self, wanted: Sequence[Size]) -> list[Size]:
        """`wanted`, but with the dimensions that the user's file fixes."""
        fixed = {}
        if self._data:
            if not hasattr(self._module, "dimensions"):
                raise UserError(f"{self._study.name} makes its own inputs, and reads no file.")
            try:
                fixed = self._module.dimensions(self._data)
            except Exception as error:
                why = getattr(error, "strerror", None) or error
                raise UserError(f"Could not read {self._data}: {str(why).rstrip('.')}.") from error
        return list({repr(size | fixed): size | fixed for size in wanted}.values())

    def label(self, size: Size) -> str:
        if hasattr(self._module, "label"):
            return str(self._call("label", (), size))
        return "×".join(map(str, size.values()))

    def encode(self, form: str, inputs: Sequence[Any]) -> tuple[Sequence[np.ndarray], Sequence[np.ndarray]]:
        """The arrays that a kernel of that `format` takes, and the inputs that they stand for exactly."""
        if not form:
            return inputs, inputs
        if not hasattr(self._module, f"as_{form}"):
            known = [name[3:] for name in vars(self._module) if name.startswith("as_")]
            raise UserError(
                f"{self._study.name} has no format '{form}'. It has {', '.join(known) or 'none'}."
            )
        return self._call(f"as_{form}", inputs, {})

    def case(self, size: Size, form: str = "") -> StudyCase:
        """The inputs and the answer at `size`. Only one size is cached, to save memory."""
        if size != self._size:
            self._size, self._inputs, self._made = None, [], {}
            made = self._call("inputs", [np.random.default_rng(0)], size)
            arrays = map(np.ascontiguousarray, [made] if isinstance(made, np.ndarray) else made)
            self._size, self._inputs = size, [a.astype(np.float32) if a.dtype == float else a for a in arrays]
        if form not in self._made:
            given, meant = self.encode(form, self._inputs)
            precise = [one.astype(np.float64) if one.dtype.kind == "f" else one for one in meant]
            expected = np.ascontiguousarray(self._call("reference", precise, size), np.float32)
            nbytes = sum(one.nbytes for one in (*given, expected))
            if hasattr(self._module, "nbytes"):
                nbytes = int(self._call("nbytes", given, size))
            flops = int(self._call("flops", meant, size))
            tolerance = getattr(self._module, "TOLERANCE", _TOLERANCE)
            self._made[form] = StudyCase(given, expected, nbytes, flops, tolerance)
        return self._made[form]
