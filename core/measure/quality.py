"""What a lower precision costs: perplexity, KL divergence and top-1 agreement, beside the speed it buys."""

import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import resources

import numpy as np

from ..backend import Backend, Request, Setup
from ..checkpoints.opening import open_model
from ..encodings import Floats
from ..errors import UserError
from ..ladder import Ladder
from ..loading import Loader
from ..model import Model, weight_bytes
from ..progress import Progress
from .check import kl_divergence, log_softmax

WINDOW = 512
"""The text is scored in pieces of this many tokens, each from an empty cache."""

_STRIDE = 16  # tokens between reports of progress
_SPEED_TOKENS = 64


@dataclass(frozen=True)
class QualityPlan:
    models: Sequence[str]
    precisions: Sequence[str] = ("file",)
    reference: str | None = None  # by default the first model
    backend: str = "auto"
    threads: int = 1
    device: int = 0
    text: str | None = None  # by default the bundled one
    max_tokens: int = 2048


@dataclass(frozen=True)
class Quality:
    model: str
    precision: str
    backend: str
    reference: str  # whose weights, as stored, went through the f32 reference pass
    n_tokens: int  # that were predicted
    perplexity: float
    reference_perplexity: float
    kl: float  # mean, in nats
    top1_agreement: float  # from 0 to 1
    tok_s: float
    random_weights: bool
    model_size: int  # bytes of weights at this precision


def bundled_text() -> str:
    return resources.files("llamascope.resources").joinpath("quality.txt").read_text("utf-8")


def windows(model: Model, text: str, max_tokens: int) -> list[list[int]]:
    """The text's tokens in pieces, each starting with BOS if the model starts a text that way."""
    tokens = model.tokenizer.encode(text[: 64 * max_tokens])[:max_tokens]
    opening = tokens[:1] if tokens[:1] == model.tokenizer.encode("")[:1] else []
    body, size = tokens[len(opening) :], min(WINDOW, model.config.context) - len(opening)
    pieces = [opening + body[start : start + size] for start in range(0, len(body), size)]
    return [piece for piece in pieces if len(piece) > 1]


def _teacher_forced(backend: Backend, pieces: list[list[int]]) -> Iterator[Floats]:
    for piece in pieces:
        backend.truncate(0)
        for start in range(0, len(piece) - 1, _STRIDE):
            yield log_softmax(backend.logits(piece[:-1][start : start + _STRIDE]))


def _tok_s(backend: Backend, count: int) -> float:
    backend.truncate(0)
    start = time.perf_counter()
    list(backend.generate(Request(0, np.zeros(count, np.float32))))
    return count / (time.perf_counter() - start)


def measure_quality(ladder: Ladder, plan: QualityPlan, progress: Progress) -> Iterator[Quality]:
    models = [open_model(reference, None, progress) for reference in plan.models]
    reference = open_model(plan.reference, None, progress) if plan.reference else models[0]
    text = bundled_text() if plan.text is None else plan.text
    pieces = windows(reference, text, plan.max_tokens)
    if not pieces:
        raise UserError("The text is too short to score: it needs at least two tokens.")
    context, vocab = max(map(len, pieces)), reference.config.vocab
    for model in models:
        if model.config.vocab != vocab or windows(model, text, plan.max_tokens) != pieces:
            raise UserError(
                f"{model.name} and {reference.name} split the text into different tokens, so they cannot be "
                "compared. Choose a reference that is another file of the same model."
            )
    setup = Setup(plan.backend, threads=plan.threads, device=plan.device)
    setups = [ladder.settle(replace(setup, precision=precision)) for precision in plan.precisions]
    loaders = [Loader(ladder, model, context) for model in models]
    for setup in setups:
        loaders[0].require_possible(setup)
    targets = np.array([token for piece in pieces for token in piece[1:]])

    with tempfile.TemporaryFile() as file:  # a gigabyte for Llama 3's vocabulary
        expected, done = np.memmap(file, np.float32, "w+", shape=(len(targets), vocab)), 0
        for piece in pieces:
            progress(f"Running the reference, {reference.name}", done / len(targets))
            logits = ladder.reference_logits(reference.weights, piece[:-1])
            expected[done : done + len(logits)] = log_softmax(logits)
            done += len(logits)
        reference_loss = -expected[np.arange(done), targets].mean(dtype=np.float64)

        for loader, setup in ((loader, setup) for loader in loaders for setup in setups):
            loaded, sums, done = loader.load(setup, progress), np.zeros(3), 0
            with contextlib.closing(loaded.backend) as backend:
                for actual in _teacher_forced(backend, pieces):
                    progress(f"Scoring {loader.model.name} at {loaded.precision}", done / len(targets))
                    rows = slice(done, done := done + len(actual))
                    sums += (
                        -actual[np.arange(len(actual)), targets[rows]].sum(dtype=np.float64),
                        kl_divergence(expected[rows], actual).sum(),
                        (expected[rows].argmax(axis=1) == actual.argmax(axis=1)).sum(),
                    )
                tok_s = _tok_s(backend, min(_SPEED_TOKENS, context))
            loss, kl, agreement = (sums / done).tolist()
            yield Quality(
                model=loader.model.name,
                precision=loaded.precision,
                backend=setup.backend,
                reference=reference.name,
                n_tokens=done,
                perplexity=float(np.exp(loss)),
                reference_perplexity=float(np.exp(reference_loss)),
                kl=max(kl, 0.0),
                top1_agreement=agreement,
                tok_s=tok_s,
                random_weights=loader.model.random,
                model_size=weight_bytes(loader.weights(setup.precision)),
            )
