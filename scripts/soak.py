"""Keeps the real window generating through random switches, and checks every token.

    python scripts/soak.py stories260K.bin shape:15M --tokens 1000000 --switches 1000

Each switch changes the backend, the precision, the thread count or the model. It fails if a position is lost
or repeated, if anything complains or hangs, or if a token made at f32 is not the one that an undisturbed run
makes. Memory, threads and frame times are printed for each tenth of the run. Give it f32 models.
"""

# pyright: reportMissingImports=false

import argparse
import contextlib
import itertools
import random
import statistics
import sys
import tempfile
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from PySide6.QtCore import QEventLoop, QTimer

from llamascope.core.backend.loader import Loader
from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.sampler import Draws, Sampling, sample
from llamascope.core.engine import commands, events
from llamascope.core.engine.session import Session
from llamascope.core.hub.opening import open_model
from llamascope.core.model.quant import PRECISIONS
from llamascope.core.model.weights import Weights
from llamascope.core.results.store import Store
from llamascope.core.system.progress import quiet
from llamascope.core.system.settings import Settings
from llamascope.gui import app
from llamascope.gui.window import Window
from llamascope.kernels.registry import REGISTRY

HANG_S = 120
ROUNDING = 1e-5  # of the largest logit: a tenth of what the conformance suite allows
CHANGES = {"backend": 10, "precision": 4, "threads": 4, "model": 2}  # and how often each is made


@dataclass
class Generation:
    """One generation. Its `exact` tokens are those from before the first rounding of its weights or cache."""

    source: str
    start: commands.Start
    seed: int
    made: int = 0
    rounded: bool = False
    exact: "array[int]" = field(default_factory=lambda: array("i"))


class Witness:
    def __init__(self) -> None:
        self.generations: list[Generation] = []
        self.faults: list[str] = []
        self.tokens = self.tokens_at_switch = 0
        self.setup = BackendOptions()
        self.source, self._prompt_tokens = "", 0

    def hear(self, event: object) -> None:
        match event:
            case events.Problem():
                self.faults.append(event.message)
            case events.ModelOpened():
                self.source = event.model.source
            case events.Switched():
                self.setup, self.tokens_at_switch = event.setup, self.tokens
                if self.generations and self._rounds:
                    self.generations[-1].rounded = True
            case events.GenerationBegan():
                self.generations.append(
                    Generation(self.source, event.start, event.seed, rounded=self._rounds)
                )
                self._prompt_tokens = event.prompt_tokens
            case events.Tokens():
                generation, count = self.generations[-1], len(event.chunk.tokens)
                due = generation.made, self._prompt_tokens - 1 + generation.made, self.tokens, count
                if (came := (event.first, event.position, event.serial, len(event.texts))) != due:
                    self.faults.append(f"On {self.setup}, {came} came where {due} was due.")
                if not generation.rounded:
                    generation.exact.extend(event.chunk.tokens.tolist())
                generation.made += count
                self.tokens += count

    @property
    def _rounds(self) -> bool:
        return self.setup.precision not in ("file", "f32")


class Vitals(NamedTuple):
    private_mb: float
    vram_mb: float
    threads: int
    stall_ms: float


def vitals(watch: app.FrameWatch) -> Vitals:
    process, gpu = psutil.Process(), REGISTRY.gpu(0)
    memory: Any = process.memory_info()
    vram = gpu.memory_bytes - REGISTRY.free_gpu_bytes(0) if gpu else np.nan
    stall_ms, watch.longest_stall_ms = watch.longest_stall_ms, 0.0
    return Vitals(
        (memory.rss - getattr(memory, "shared", 0)) / 1e6, vram / 1e6, process.num_threads(), stall_ms
    )


def pause(seconds: float) -> None:
    loop = QEventLoop()
    QTimer.singleShot(round(1000 * seconds), loop.quit)
    loop.exec()


def wait(witness: Witness, what: str, done: Callable[[], object]) -> None:
    deadline = time.monotonic() + HANG_S
    while not (done() or witness.faults):
        if time.monotonic() > deadline:
            witness.faults.append(f"No token came within {HANG_S} s of {what}.")
        pause(0.01)


def change(window: Window, witness: Witness, models: Sequence[str], dice: random.Random) -> str:
    """Work one control so that the backend in use must change. The first model gets most of the time."""
    controls, now = window.controls, witness.setup
    (kind,) = dice.choices([*CHANGES], [*CHANGES.values()])
    if kind == "model" or (witness.source != models[0] and dice.random() < 0.3):
        model = dice.choice(models) if witness.source == models[0] else models[0]
        window.open_model(model, run=False)
        return model
    if kind == "threads" and controls.spec and controls.spec.threaded:
        controls.threads.setValue(count := dice.choice([n for n in (1, 2, 3, 4) if n != now.threads]))
        return f"{count} threads"
    if kind == "precision":
        others = [name for name in ("file", "f32", "file", "f32", *PRECISIONS) if name != now.precision]
        controls.precision.setCurrentIndex(index := controls.precision.findData(name := dice.choice(others)))
        controls.precision.activated.emit(index)
        return name
    usable = [
        name for name, one in controls.buttons.items() if not one.unavailable_reason and name != now.backend
    ]
    controls.buttons[name := dice.choice(usable)].click()
    return name


def soak(window: Window, options: argparse.Namespace) -> tuple[Witness, list[Vitals]]:
    witness, watch, dice, readings = Witness(), app.FrameWatch(window), random.Random(options.seed), []
    window.bridge.listeners.append(witness.hear)
    window.live.composer.seed.setValue(options.seed)
    window.live.composer.keep_going.setChecked(True)
    window.open_model(options.models[0])
    wait(witness, "the start", lambda: witness.tokens and not window.live.history.provisional)
    while not witness.faults and (len(readings) < options.switches or witness.tokens < options.tokens):
        before = witness.tokens_at_switch
        what = change(window, witness, options.models, dice)
        wait(
            witness, f"a switch to {what}", lambda was=before: witness.tokens > witness.tokens_at_switch > was
        )
        pause(dice.uniform(0, options.dwell))
        readings.append(vitals(watch))
    return witness, readings


def is_a_tie(weights: Weights, before: list[int], sampling: Sampling, draw: float, tokens: set[int]) -> bool:
    """Whether rounding in the reference's logits is enough to decide between `tokens`."""
    logits = REGISTRY.reference_logits(weights, before)[-1]
    noise = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (256, len(logits)))
    nearby = logits + ROUNDING * np.abs(logits).max() * noise
    return tokens <= {sample(row, sampling.temperature, sampling.f32_top_p, draw)[0] for row in nearby}


def replay(source: str, witness: Witness, seconds: float) -> tuple[int, int]:
    """Repeat each of a model's generations on one backend. Returns the agreeing tokens and the ties."""
    model, agreed, ties = open_model(source, None, quiet), 0, 0
    loader = Loader(REGISTRY, model, model.context_for(None, 1024))
    session = Session(model, loader.context)
    generations = [
        generation for generation in witness.generations if generation.source == source and generation.exact
    ]
    print(
        f"Replaying {sum(len(generation.exact) for generation in generations):,} tokens of {source} on cpu",
        flush=True,
    )
    with contextlib.closing(loader.load(BackendOptions("cpu", "f32"), quiet).backend) as backend:
        session.switch(backend)
        deadline = time.monotonic() + seconds
        for generation in itertools.takewhile(lambda _: time.monotonic() < deadline, generations):
            sampling = Sampling(
                generation.start.sampling.temperature, generation.start.sampling.top_p, generation.seed
            )
            session.begin(
                prompt := model.tokenizer.encode(generation.start.prompt), sampling, len(generation.exact)
            )
            again: list[int] = []
            while session.stop_reason is None:
                again += chunk.tokens.tolist() if (chunk := session.advance()) else []
            pairs = enumerate(zip(generation.exact, again, strict=False))
            if (at := next((k for k, (seen, due) in pairs if seen != due), None)) is None:
                agreed += len(again)
                continue
            agreed, draw = agreed + at, float(Draws(generation.seed).between(at, at + 1)[0])
            if is_a_tie(
                loader.weights("f32"), prompt + again[:at], sampling, draw, {again[at], generation.exact[at]}
            ):
                ties += 1
            else:
                witness.faults.append(
                    f"Token {at} of seed {generation.seed} was {generation.exact[at]}, not {again[at]}."
                )
    return agreed, ties


def print_tenths(readings: Sequence[Vitals]) -> None:
    print("Median and highest, after each switch of a tenth of the run")
    print("tenth" + "".join(f"{name:>16}" for name in Vitals._fields))
    for number, tenth in enumerate(np.array_split(np.array(readings), min(10, len(readings))), 1):
        print(f"{number:>5}" + "".join(f"{statistics.median(one):>10.0f}{max(one):>6.0f}" for one in tenth.T))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--tokens", type=int, default=1_000_000, help="at least this many (%(default)s)")
    parser.add_argument("--switches", type=int, default=1000, help="and at least this many (%(default)s)")
    parser.add_argument("--dwell", type=float, default=0.4, help="the most seconds between two switches")
    parser.add_argument("--replay", type=float, default=np.inf, help="seconds to check each model's tokens")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    options.models = [open_model(model, None, quiet).source for model in options.models]

    app.application()
    with tempfile.TemporaryDirectory() as folder:
        window = Window(REGISTRY, Settings(), Store(Path(folder, "runs.sqlite")))
        raised: list[str] = []
        sys.excepthook = lambda *error: (raised.append(repr(error[1])), sys.__excepthook__(*error))
        with app.showing(window):
            witness, readings = soak(window, options)
    agreed, ties = np.sum([replay(source, witness, options.replay) for source in set(options.models)], axis=0)
    print(
        f"{witness.tokens:,} tokens in {len(witness.generations):,} stories, "
        f"through {len(readings):,} switches"
    )
    print(f"{agreed:,} tokens at f32 agree with an undisturbed run; {ties} stories part at a rounding tie")
    if readings:
        print_tenths(readings)
    faults = [*witness.faults, *raised, *([] if agreed else ["No token was made at f32."])]
    for fault in faults[:20]:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
