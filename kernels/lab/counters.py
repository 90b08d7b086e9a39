"""Global load and store efficiency from Nsight Compute's counters."""

import contextlib
import csv
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.lab.experiment import LabRun
from ...core.system.errors import UserError
from ...core.system.progress import Progress, quiet
from ...core.worker.child import Child

_METRICS = {
    "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct": "load_efficiency",
    "smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct": "store_efficiency",
}
_TIMEOUT_S = 120


def program() -> str | None:
    return shutil.which("ncu")


def parse(report: str) -> list[dict[str, float]]:
    """For each launch in ncu's CSV, fields of a `LabResult`."""
    launches: dict[str, dict[str, float]] = {}
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        fields = launches.setdefault(row.get("ID", ""), {})
        with contextlib.suppress(KeyError, ValueError, AttributeError):  # n/a
            fields[_METRICS[row["Metric Name"]]] = float(row["Metric Value"].replace(",", ".")) / 100
    return list(launches.values())


def _count_once(
    ncu: str, arguments: Mapping[str, Any], progress: Progress
) -> tuple[dict[int, dict[str, float]], str]:
    """The cells that one child under `ncu` got through, and why it did no more."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "ncu.csv")
        options = ["--csv", "--log-file", str(log), "--metrics", ",".join(_METRICS)]
        options += ["--profile-from-start", "off", "--clock-control", "none"]
        child, launched, failure = Child("lab", arguments, _TIMEOUT_S, wrapper=[ncu, *options]), [], ""
        try:
            launched.extend(child.results(lambda *_: progress("Reading the counters with ncu", None)))
        except UserError as error:
            failure = str(error)
            with contextlib.suppress(UserError):  # ncu writes its figures only as it ends.
                list(child.results(quiet))
        finally:
            child.kill()
        report = log.read_text(errors="replace") if log.exists() else ""
    launches = parse(report)
    errors = [line.removeprefix("==ERROR==").strip() for line in report.splitlines() if "==ERROR==" in line]
    if len(launches) < len(launched) or (len(launches) > len(launched) and not failure):
        launched = []
    reason = errors[0] if errors else failure or "it reported other launches than were made."
    return dict(zip(launched, launches, strict=False)), reason


def count(
    ncu: str, experiment: LabRun, cells: Sequence[int], progress: Progress
) -> Iterator[tuple[int, dict[str, float]]]:
    """Launches each cell once, and gives its last kernel's figures. If ncu breaks off, another goes on."""
    while cells:
        arguments = {"task": "launch", "experiment": experiment, "cells": cells}
        counted, reason = _count_once(ncu, arguments, progress)
        if not counted:
            raise UserError(reason)
        yield from ((cell, fields) for cell, fields in counted.items() if fields)
        cells = [cell for cell in cells if cell not in counted]
