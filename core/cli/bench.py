"""`llamascope bench`"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..backend import Setup
from ..checkpoints.opening import open_model
from ..cores import threads_beside_window, usable_cores
from ..engine import Engine
from ..errors import UserError
from ..events import Event
from ..ladder import Ladder
from ..measure import bench as measure
from ..measure.live import LivePlan, LiveTrial
from ..model import require_precision
from ..progress import Progress
from ..results.records import Record
from ..results.tables import to_csv, to_markdown
from . import options
from .services import Services


def _bench_live(ladder: Ladder, plan: LivePlan) -> Record:
    def hear(event: Event) -> None:
        trial.hear(event)
        if trial.done:
            engine.close()

    engine = Engine(ladder, hear)
    trial = LiveTrial(plan, engine.send)
    engine.run()
    return trial.record("live")


def _each_live(
    ladder: Ladder, plan: measure.Plan, run: Callable[[Ladder, LivePlan], Record], progress: Progress
) -> Iterator[Record]:
    models = [open_model(reference, None, progress) for reference in plan.models]
    for model, setup, work in itertools.product(models, plan.setups, plan.works):
        progress(f"{model.name} on {setup.backend}", None)
        try:
            yield run(ladder, LivePlan(model.source, setup, work.n_gen, plan.repetitions))
        except UserError as error:
            yield measure.failure(model.name, model.source, setup, work, error)


def _markdown(records: Sequence[Record]) -> str:
    def row(record: Record) -> list[str]:
        what = [record.model, record.backend, record.precision, str(record.n_threads), record.test]
        if record.avg_ts is None:
            return [*what, "", "", "", record.error or ""]
        speed = f"{record.avg_ts:,.1f}" + ("" if record.stddev_ts is None else f" ± {record.stddev_ts:,.1f}")
        gb_s = f"{record.gb_s:,.1f}" if record.gb_s else ""
        share = f"{record.gb_s / record.limit_gb_s:.0%}" if record.gb_s and record.limit_gb_s else ""
        return [*what, speed, gb_s, share, "noisy" if record.noisy else ""]

    columns = "model", "backend", "precision", "threads", "test", "tok/s", "GB/s", "of limit", "note"
    return to_markdown(columns, map(row, records), right=("threads", "tok/s", "GB/s", "of limit"))


def bench(
    context: typer.Context,
    models: Annotated[list[str], typer.Argument(help=options.MODEL_HELP)],
    backend: Annotated[str, typer.Option(help="Backend ids, with commas between.")] = Setup.backend,
    threads: Annotated[str | None, typer.Option(help="Thread counts, with commas between.")] = None,
    precision: options.Precisions = Setup.precision,
    n_prompt: Annotated[str, typer.Option("-p", help="Tokens in the prompt test; 0 leaves it out.")] = "512",
    n_gen: Annotated[str, typer.Option("-n", help="Tokens in the generation test; 0 leaves it out.")] = "128",
    n_depth: Annotated[str, typer.Option("-d", help="Tokens already in the cache.")] = "0",
    repetitions: Annotated[int, typer.Option("-r", min=1, help="Repetitions of each test.")] = 5,
    output: Annotated[
        Literal["md", "csv", "json", "jsonl"], typer.Option("-o", help="Output format.")
    ] = "md",
    chart: Annotated[Path | None, typer.Option(help="Also draw the results in this PNG file.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Time the Live page's path, with no window.")] = False,
    window: Annotated[bool, typer.Option("--window", help="Time it with the window drawing.")] = False,
    device: options.Device = 0,
    block_threads: options.BlockThreads = Setup.block_threads,
    resident: options.Resident = False,
) -> None:
    """Measure prompt and generation speed, as llama-bench does."""
    services: Services = context.obj
    ladder, as_page = services.ladder, live or window
    default_threads = threads_beside_window() if as_page else usable_cores()
    choices = itertools.product(
        options.words("--backend", backend),
        map(require_precision, options.words("--precision", precision)),
        options.counts("--threads", threads, 1024) if threads else [default_threads],
    )
    setups = [
        *dict.fromkeys(ladder.settle(Setup(*choice, device, block_threads, resident)) for choice in choices)
    ]
    prompts, lengths, depths = map(options.counts, ("-p", "-n", "-d"), (n_prompt, n_gen, n_depth))
    if as_page and (any(depths) or (live and window)):
        raise UserError(
            "Give only one of --live, --window and -d: the page's stories start from an empty cache."
        )
    tests = [(count, 0) for count in prompts if not as_page] + [(0, count) for count in lengths]
    works = [measure.Work(*test, depth) for depth in depths for test in tests if any(test)]
    if not works:
        raise UserError("There is nothing to measure. Give -n a count above 0.")
    if chart and (chart.suffix.lower() != ".png" or not chart.parent.is_dir()):
        raise UserError(f"--chart takes a .png file in a folder that exists, not {chart}.")

    plan, records = measure.Plan(models, setups, works, repetitions), []
    with options.terminal_progress() as progress:
        if as_page:
            results = _each_live(
                ladder, plan, services.gui().bench_window if window else _bench_live, progress
            )
        else:
            results = measure.bench(ladder, plan, progress)
        for record in results:
            records.append(record)
            if output == "jsonl":
                options.print_json(asdict(record))
    if output == "json":
        options.print_json([asdict(record) for record in records])
    elif output == "csv":
        table = to_csv([field.name for field in fields(Record)], map(astuple, records))
        print(table.replace("\r\n", "\n"), end="")
    elif output == "md":
        print(_markdown(records), end="")
    if all(record.error for record in records):
        raise UserError(records[0].error)
    if chart:
        services.gui().save_chart(records, chart)
