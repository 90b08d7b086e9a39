"""Times the tuned CUDA backends under other launch shapes than their own.

    python scripts/tune_cuda.py 1B:f16:cuda,grid=132/264,eager=0/1 15M:q8_0:cuda-persistent

A trial is SHAPE:PRECISION:BACKEND, then any fields of `Tuning`; a/b tries both. There are four more:
`depth`, `sampled` (top-p 0.9), and `architecture` and `multiprocessors`, which pretend to a smaller GPU.
Each trial makes 128 tokens, which must be the same in every repetition.
"""

# pyright: reportMissingImports=false

import contextlib
import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.protocols import Request
from llamascope.core.backend.sampler import Draws
from llamascope.core.backend.tally import Tally
from llamascope.core.formats.shapes import open_shape
from llamascope.core.model.weights import Weights, at_precision
from llamascope.core.system.progress import quiet
from llamascope.kernels.cuda.fused import graph, persistent
from llamascope.kernels.cuda.fused.backend import this_hardware
from llamascope.kernels.cuda.fused.header import decoding_sources
from llamascope.kernels.cuda.fused.layout import Layout
from llamascope.kernels.cuda.fused.tuning import Hardware, tuning_for
from llamascope.kernels.cuda.fused.upload import upload
from llamascope.kernels.cuda.runtime.compiler import compile_cubin

TOKENS, REPETITIONS = 128, 3


@dataclass(frozen=True)
class Trial:
    model: tuple[str, str]
    backend: str
    settings: dict[str, int]

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if name in names}

    def hardware(self) -> Hardware:
        return replace(this_hardware(), **self.pick("architecture", "multiprocessors"))

    def changes(self) -> dict[str, Any]:
        return self.pick(*self.settings.keys() - {"depth", "sampled", "architecture", "multiprocessors"})


def parse(text: str) -> Iterator[Trial]:
    head, *settings = text.split(",")
    choices = dict(setting.split("=") for setting in settings)
    lists = (item.split("/") for item in (*head.split(":"), *choices.values()))
    for shape, precision, backend, *values in itertools.product(*lists):
        yield Trial((shape, precision), backend, dict(zip(choices, map(int, values), strict=True)))


def precompile(trial: Trial, weights: Weights) -> None:
    layout, hardware = Layout(weights), trial.hardware()
    tuning = replace(tuning_for(hardware, layout, trial.backend != "cuda"), **trial.changes())
    for source, shape in decoding_sources(layout, tuning):
        compile_cubin(source, this_hardware().architecture, shape)


def measure(trial: Trial, weights: Weights) -> str:
    depth, load = trial.settings.get("depth", 0), (graph if trial.backend == "cuda" else persistent).load
    request = Request(1, Draws(1).between(0, TOKENS), trial.settings.get("sampled", 0), 0.9)
    backend = load(
        weights, BackendOptions(), depth + TOKENS, quiet, hardware=trial.hardware(), **trial.changes()
    )
    rates, stories, tally = [], set(), Tally()
    with contextlib.closing(backend):
        backend.prefill([index % 1000 for index in range(depth)])
        for _ in range(1 + REPETITIONS):
            backend.truncate(depth)
            start = time.perf_counter()
            chunks = list(backend.generate(request))
            rates.append(TOKENS / (time.perf_counter() - start))
            stories.add(np.concatenate([chunk.probabilities for chunk in chunks]).tobytes())
            tally = Tally()
            for chunk in chunks:
                tally.add(chunk, 0)
    stages = " ".join(f"{us:.1f}" for us in tally.kernel_us().values())
    return f"{statistics.median(rates[1:]):.0f} tok/s; us: {stages}{'' if len(stories) == 1 else ' UNSTEADY'}"


def main() -> None:
    trials = [trial for text in sys.argv[1:] for trial in parse(text)]
    models = {
        trial.model: at_precision(open_shape(trial.model[0]).weights, trial.model[1]) for trial in trials
    }
    with ThreadPoolExecutor() as pool:
        for trial in trials:
            pool.submit(precompile, trial, models[trial.model])
    for model, weights in models.items():
        held = upload(weights, quiet)
        print(*model, flush=True)
        for trial in (trial for trial in trials if trial.model == model):
            try:
                result = measure(trial, weights)
            except Exception as error:
                result = f"failed: {str(error)[:200]}"
            print(
                " ",
                trial.backend,
                *(f"{name}={value}" for name, value in trial.settings.items()),
                result,
                flush=True,
            )
        del held


if __name__ == "__main__":
    main()
