"""`llamascope quality`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..backend.options import BackendOptions
from ..bench.quality import Quality, QualityPlan, measure_quality
from ..bench.quality_history import recorded
from ..model.weights import require_precision
from ..results.store import Store
from ..results.tables import to_markdown
from ..system import figures
from ..system.cores import usable_cores
from ..text.files import read_text
from . import options
from .services import Services


def _row(result: Quality) -> list[str]:
    measured = (
        figures.size(result.model_size),
        f"{result.perplexity:,.3f}",
        f"{result.kl:.5f}",
        f"{result.top1_agreement:.1%}",
        f"{result.tok_s:,.1f}",
    )
    return [result.model, result.precision, *measured]


def quality_text(results: Sequence[Quality]) -> str:
    columns, first = ("model", "precision", "size", "perplexity", "KL", "top-1", "tok/s"), results[0]
    reference = figures.printable(first.reference)
    return (
        f"{to_markdown(columns, map(_row, results), right=columns[2:])}\n"
        f"{first.n_tokens:,} tokens on {first.backend}. The reference is {reference} "
        f"in the f32 pass, with a perplexity of {first.reference_perplexity:,.3f}."
    )


def quality(
    context: typer.Context,
    models: Annotated[list[str], typer.Argument(help=options.MODEL_HELP)],
    reference: Annotated[
        str | None, typer.Option(help="The model to compare with; by default the first.")
    ] = None,
    backend: options.BackendId = BackendOptions.backend,
    precision: options.Precisions = BackendOptions.precision,
    text: Annotated[
        Path | None, typer.Option(help="A text file to score, in place of the bundled one.")
    ] = None,
    length: Annotated[
        int, typer.Option("-n", min=2, help="Tokens of the text to use.")
    ] = QualityPlan.max_tokens,
    threads: options.Threads = None,
    device: options.Device = 0,
    as_json: options.Json = False,
) -> None:
    """Measure what a precision costs in quality, beside its speed."""
    services: Services = context.obj
    precisions = [require_precision(each) for each in options.words("--precision", precision)]
    words = read_text(text, unicode_only=True) if text else None
    plan = QualityPlan(
        models, precisions, reference, backend, threads or usable_cores(), device, words, length
    )
    with options.terminal_progress() as progress:
        measured = measure_quality(services.registry, plan, progress)
        scored = text.name if text else ""
        results = list(recorded(measured, scored, Store(), options.warn))
    if as_json:
        options.print_json(results)
    else:
        print(quality_text(results))
