"""What the commands are given by `main.py`, since the core may import neither the kernels nor the window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..backend.registry import BackendRegistry
from ..bench.live_trial import LivePlan
from ..results.exports import Result
from ..results.records import Record
from ..results.report import Picture
from ..system import pip, qt_libraries
from ..system.errors import UserError


class Gui(Protocol):
    def run_window(self, registry: BackendRegistry, reference: str | None) -> int: ...

    def bench_window(self, registry: BackendRegistry, plan: LivePlan) -> Record: ...

    def save_chart(self, records: Sequence[Record], path: Path) -> None: ...

    def save_overview(self, results: Sequence[Result], path: Path) -> None: ...

    def report_pictures(self, results: Sequence[Result]) -> list[Picture]: ...


@dataclass(frozen=True)
class Services:
    registry: BackendRegistry
    import_gui: Callable[[], Any]

    def gui(self) -> Gui:
        try:
            return self.import_gui()
        except ImportError as error:
            raise UserError(
                qt_libraries.cure()
                or f"Qt could not be loaded: {error}. Install the library named there, or run "
                f"{pip.command('install --force-reinstall PySide6-Essentials')}."
            ) from error
