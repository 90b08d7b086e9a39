"""Run Llamascope and llama.cpp in alternation on the same GGUF files, and print the ratios as Markdown.

    python scripts/versus_llama_cpp.py path/to/llama-bench model.gguf shape:1B --types Q8_0,Q4_0

A `shape:` model is written once as a GGUF of random weights, in Llamascope's cache folder.
"""

# The package has its name only once it is installed, which the type checker cannot see.
# pyright: reportMissingImports=false

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from llamascope.core.formats import shape_gguf, shapes
from llamascope.core.formats.shape_configs import NEWER_SHAPES
from llamascope.core.system import paths
from llamascope.core.system.cores import usable_cores
from llamascope.core.system.errors import UserError

COLUMNS = ("Model", "Test", "llama.cpp tok/s", "Llamascope tok/s", "Ratio (range)", "Share of read bandwidth")

Row = dict[str, Any]


def run(command: Sequence[object]) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise UserError(f"Could not start {words[0]}: {error.strerror}. Check its path.") from error
    if done.returncode:
        raise UserError(f"`{' '.join(words)}` failed:\n{done.stderr[-2000:].strip()}")
    return done.stdout


def shape_file(shape: str, kind: str, llama_bench: Path) -> Path:
    """The GGUF of `shape` in llama.cpp's type `kind`, made if it is not there yet.

    llama-quantize makes it from F16. The newer shapes are too large for that, so their Q8_0 and Q4_0 are
    written directly, with the lm_head in that type too, and their other types are made from Q8_0.
    """
    model = shapes.open_shape(shape)
    name = model.source.removeprefix(shapes.PREFIX)
    direct, source = (shape_gguf.TYPES, "Q8_0") if name in NEWER_SHAPES else (("F32", "F16"), "F16")
    path = paths.cache() / "shapes" / f"random-{name}-{kind}.gguf"
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        if kind in direct:
            shape_gguf.write_shape(model.weights, kind, draft)
        else:
            quantize = llama_bench.with_stem("llama-quantize")
            run([quantize, "--allow-requantize", shape_file(shape, source, llama_bench), draft, kind])
        draft.replace(path)
    return path


def files(options: argparse.Namespace) -> Iterator[Path]:
    for model in options.models:
        if model.startswith(shapes.PREFIX):
            yield from (
                shape_file(model, kind, options.llama_bench) for kind in options.types.upper().split(",")
            )
        elif Path(model).is_file():
            yield Path(model)
        else:
            raise UserError(f"There is no file {model}. Give a GGUF file, or a shape such as shape:1B.")


def by_test(output: str) -> dict[str, Row]:
    """The rows of either program's JSON, by llama-bench's name for their test."""
    rows = {}
    for row in json.loads(output):
        if row.get("error"):
            raise UserError(row["error"])
        work = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
        rows[work + (f" @ d{row['n_depth']}" if row["n_depth"] else "")] = row
    return rows


def compare(path: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    """A line for each test. A ratio is taken within a round, in which the programs take turns to go first."""
    work = ["-p", options.p, "-n", options.n, "-d", options.d, "-r", options.r, "-o", "json"]
    layers_on_gpu = 999 if options.backend.startswith("cuda") else 0
    theirs = [options.llama_bench, "-m", path, "-t", options.threads, "-ngl", layers_on_gpu]
    ours = [sys.executable, paths.PACKAGE / "main.py", "bench", path, "--backend", options.backend]
    commands = {"theirs": theirs, "ours": [*ours, "--threads", options.threads]}
    rounds: dict[str, list[dict[str, Row]]] = {"theirs": [], "ours": []}
    for index in range(options.rounds):
        print(f"{path.name}: round {index + 1} of {options.rounds}", file=sys.stderr)
        for side in sorted(commands, reverse=index % 2 == 1):
            rounds[side].append(by_test(run(commands[side] + work)))
    for test in rounds["ours"][0]:
        yield [
            path.stem,
            test,
            *figures(*([rows[test] for rows in rounds[side]] for side in ("theirs", "ours"))),
        ]


def figures(theirs: Sequence[Row], ours: Sequence[Row]) -> list[str]:
    """Medians over the rounds. A prompt is not bound by reading, so it has no share of the bandwidth."""
    ratios = [own["avg_ts"] / peer["avg_ts"] for peer, own in zip(theirs, ours, strict=True)]
    speeds = [f"{statistics.median(row['avg_ts'] for row in rows):,.1f}" for rows in (theirs, ours)]
    ratio = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
    measured = [row for row in ours if row["n_gen"] and row.get("limit_gb_s")]
    if not measured:
        return [*speeds, ratio, ""]
    share = statistics.median(row["gb_s"] / row["limit_gb_s"] for row in measured)
    return [
        *speeds,
        ratio,
        f"{share:.0%} of {statistics.median(row['limit_gb_s'] for row in measured):,.1f} GB/s",
    ]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("llama_bench", type=lambda text: Path(shutil.which(text) or text).absolute())
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a GGUF file, or a shape such as shape:1B")
    parser.add_argument("--types", default="F16,Q8_0,Q4_0,Q4_K_M", help="of each shape (%(default)s)")
    parser.add_argument("--backend", default="threads", help="a cuda backend needs a CUDA llama-bench")
    parser.add_argument("--threads", type=positive, default=usable_cores())
    parser.add_argument("-p", type=int, default=512, help="prompt tokens, or 0 for no prompt test")
    parser.add_argument("-n", type=int, default=128, help="generated tokens, or 0 for no generation test")
    parser.add_argument("-d", type=int, default=0, help="positions already in the cache")
    parser.add_argument("-r", type=positive, default=2, help="repetitions in a round")
    parser.add_argument("--rounds", type=positive, default=3)
    options = parser.parse_args(arguments)
    try:
        found = list(files(options))
        print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
        for path in found:
            for cells in compare(path, options):
                print("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |", flush=True)
    except UserError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
