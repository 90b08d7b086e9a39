"""A folder that can be sent or printed as it is: one HTML page, its charts, and the figures behind them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .. import paths
from ..errors import UserError
from ..results import exports
from ..results.exports import Result
from ..results.records import Record
from . import difference
from .experiments import EXPERIMENTS

PAGE = "index.html"
_MARK = '<meta name="generator" content="Llamascope">'


class Picture(NamedTuple):
    name: str  # of its files
    title: str
    svg: bytes
    png: bytes


def require_room(folder: Path) -> None:
    """Make `folder`. It may hold an earlier report, but nothing else is ever written over."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        page = folder / PAGE
        ours = page.is_file() and _MARK.encode() in page.read_bytes()
        if not ours and any(not one.name.startswith(".") for one in folder.iterdir()):
            raise UserError(f"{folder} holds other files. Give the report a new or empty folder.")
    except OSError as error:
        raise UserError(f"Could not make the folder {folder}: {error.strerror}.") from error


def _environment(records: Sequence[Record]) -> dict[str, str]:
    def every(values: Sequence[object]) -> str:
        return "; ".join(dict.fromkeys(str(value) for value in values if value))

    clocks = sorted(one.gpu_clock_mhz for one in records if one.gpu_clock_mhz)
    times = sorted(one.test_time for one in records if one.test_time)
    facts = {
        "Processor": every([one.cpu_info for one in records]),
        "GPU": every([one.gpu_info for one in records]),
        "Driver": every([one.gpu_driver for one in records]),
        "GPU clock, MHz": " to ".join(dict.fromkeys(map(str, clocks[:1] + clocks[-1:]))),
        "Throttling": every([one.gpu_throttling for one in records]),
        "Power": "battery" if any(one.on_battery for one in records) else "",
        "System": every([one.system for one in records]),
        "Software": every([" ".join(pair) for one in records for pair in one.versions.items()]),
        "Measured, UTC": " to ".join(dict.fromkeys(times[:1] + times[-1:])),
    }
    return {name: text for name, text in facts.items() if text}


def write_report(folder: Path, results: Sequence[Result], pictures: Sequence[Picture]) -> Path:
    """Gives the page."""
    import jinja2

    require_room(folder)
    runs = {run: [one.record for one in results if one.run == run] for _, run in results}
    names = [run.name or f"Run {run.id}" for run in runs if run]
    first, *others = runs.values()
    template = (paths.PACKAGE / "resources" / "report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        title=", ".join(names) or "Results",
        question=next((one.question for one in EXPERIMENTS.values() if [one.title] == names), ""),
        random=any(record.random_weights for record, _ in results),
        pictures=pictures,
        runs=[(run, records, _environment(records)) for run, records in runs.items()],
        differences=[one.cells() for other in others for one in difference.differences(first, other)],
        difference=difference,
        exports=exports,
    )
    files = {PAGE: page} | {f"results.{form}": exports.to_text(results, form) for form in ("csv", "json")}
    for name, text in files.items():
        paths.write_text(folder / name, text)
    for picture in pictures:
        paths.write_whole(folder / f"{picture.name}.svg", picture.svg)
        paths.write_whole(folder / f"{picture.name}.png", picture.png)
    return folder / PAGE
