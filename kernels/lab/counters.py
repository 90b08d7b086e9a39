"""Global load and store efficiency from Nsight Compute's counters."""

import contextlib
import csv
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.child import Child
from ...core.errors import UserError
from ...core.progress import Progress

_METRICS = {
    "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct": "load_efficiency",
    "smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct": "store_efficiency",
}
_PATIENCE_S = 120


def program() -> str | None:
    return shutil.which("ncu")


def parse(report: str) -> list[dict[str, float]]:
    """For each launch in ncu's CSV, fields of a `Row`."""
    launches: dict[str, dict[str, float]] = {}
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        fields = launches.setdefault(row.get("ID", ""), {})
        with contextlib.suppress(KeyError, ValueError, AttributeError):  # n/a
            fields[_METRICS[row["Metric Name"]]] = float(row["Metric Value"].replace(",", ".")) / 100
    return list(launches.values())


def count(ncu: str, arguments: Mapping[str, Any], progress: Progress) -> dict[int, dict[str, float]]:
    """Has a child under `ncu` launch some cells once each. Gives each cell's last kernel's figures."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "ncu.csv")
        options = ["--csv", "--log-file", str(log), "--metrics", ",".join(_METRICS)]
        options += ["--profile-from-start", "off", "--clock-control", "none"]
        child, failure = Child("lab", arguments, _PATIENCE_S, wrapper=[ncu, *options]), ""
        try:
            launched = list(child.results(lambda *_: progress("Reading the counters with ncu", None)))
        except UserError as error:
            launched, failure = [], str(error)
        finally:
            child.kill()
        report = log.read_text(errors="replace") if log.exists() else ""
    launches = parse(report)
    if not launched or len(launches) != len(launched):
        errors = [
            line.removeprefix("==ERROR==").strip() for line in report.splitlines() if "==ERROR==" in line
        ]
        raise UserError(errors[0] if errors else failure or "it reported other launches than were made.")
    return {cell: fields for cell, fields in zip(launched, launches, strict=True) if fields}
