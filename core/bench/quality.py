"""What a lower precision costs: perplexity, KL divergence and top-1 agreement, beside the speed it buys."""

import contextlib
import tempfile
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import IO

import numpy as np

from ..backend.loader import LoadedBackend, Loader
from ..backend.options import BackendOptions
from ..backend.protocols import GivesLogits, offers
from ..backend.registry import BackendRegistry
from ..hub.opening import open_model
from ..model.finite import checked_weights, require_finite_output
from ..model.model import Model
from ..model.quant import Floats
from ..model.weights import weight_bytes
from ..profile.greedy import time_decode
from ..system.errors import UserError
from ..system.figures import size
from ..system.progress import Progress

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


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True, dtype=np.float64)).astype(np.float32)


def kl_divergence(expected_logs: Floats, actual_logs: Floats) -> np.ndarray:
    """For each row of two sets of log-probabilities, in nats."""
    return (np.exp(expected_logs) * (expected_logs - actual_logs)).sum(axis=-1, dtype=np.float64)


def _loss(log_probabilities: Floats, targets: Sequence[int]) -> float:
    """The negative log-likelihood of `targets`, one for each row, summed."""
    return -log_probabilities[np.arange(len(targets)), targets].sum(dtype=np.float64)


def bundled_text() -> str:
    return resources.files("llamascope.resources").joinpath("quality.txt").read_text("utf-8")


def windows(model: Model, text: str, max_tokens: int) -> list[list[int]]:
    """The text's tokens in pieces, each starting with BOS if the model starts a text that way."""
    tokens = model.tokenizer.encode(text[: 64 * max_tokens])[:max_tokens]
    opening = tokens[:1] if tokens[:1] == model.tokenizer.encode("")[:1] else []
    body, length = tokens[len(opening) :], min(WINDOW, model.config.context) - len(opening)
    pieces = [opening + body[start : start + length] for start in range(0, len(body), length)]
    return [piece for piece in pieces if len(piece) > 1]


def _teacher_forced(model: Model, loaded: LoadedBackend, pieces: list[list[int]]) -> Iterator[Floats]:
    if not offers(backend := loaded.backend, GivesLogits):
        raise UserError(f"{loaded.spec.id} gives no logits, so it cannot be scored. Choose another backend.")
    for piece in pieces:
        backend.truncate(0)
        for start in range(0, len(piece) - 1, _STRIDE):
            require_finite_output(model, logits := backend.logits(piece[:-1][start : start + _STRIDE]))
            yield log_softmax(logits)


@contextlib.contextmanager
def _scratch_file(nbytes: int) -> Iterator[IO[bytes]]:
    """A file for the reference's logits. It is not memory-mapped, or a full disk would kill the process."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        raise UserError(
            f"The reference's logits need {size(nbytes)} in the temporary folder: {error.strerror}. "
            "Make room there, set TMPDIR to another folder, or score fewer tokens."
        ) from error


def measure_quality(
    registry: BackendRegistry, plan: QualityPlan, progress: Progress
) -> Generator[Quality, None, None]:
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
    setup = BackendOptions(plan.backend, threads=plan.threads, device=plan.device)
    setups = [replace(setup, precision=precision) for precision in plan.precisions]
    loaders = [Loader(registry, model, context) for model in models]
    for setup in setups:
        loaders[0].require_possible(loaders[0].settle(setup))
    targets = [token for piece in pieces for token in piece[1:]]

    with _scratch_file(4 * len(targets) * vocab) as file:  # a gigabyte for Llama 3's vocabulary
        reference_loss, done = 0.0, 0
        for piece in pieces:
            progress(f"Running the reference, {reference.name}", done / len(targets))
            logits = registry.reference_logits(checked_weights(reference), piece[:-1])
            require_finite_output(reference, logits)
            file.write((expected := log_softmax(logits)).data)
            reference_loss += _loss(expected, piece[1:]) / len(targets)
            done += len(expected)

        for loader, setup in ((loader, setup) for loader in loaders for setup in setups):
            file.seek(0)
            loaded, sums, done = loader.load(setup, progress), np.zeros(3), 0
            with contextlib.closing(loaded):
                for actual in _teacher_forced(loader.model, loaded, pieces):
                    progress(f"Scoring {loader.model.name} at {loaded.precision}", done / len(targets))
                    expected = np.frombuffer(file.read(actual.nbytes), np.float32).reshape(actual.shape)
                    rows = slice(done, done := done + len(actual))
                    sums += (
                        _loss(actual, targets[rows]),
                        kl_divergence(expected, actual).sum(),
                        (expected.argmax(axis=1) == actual.argmax(axis=1)).sum(),
                    )
                _, tok_s = time_decode(loaded.backend, 0, min(_SPEED_TOKENS, context))
            loss, kl, agreement = (sums / done).tolist()
            yield Quality(
                model=loader.model.name,
                precision=loaded.precision,
                backend=loaded.setup.backend,
                reference=reference.name,
                n_tokens=done,
                perplexity=float(np.exp(loss)),
                reference_perplexity=float(np.exp(reference_loss)),
                kl=max(kl, 0.0),
                top1_agreement=agreement,
                tok_s=tok_s,
                random_weights=loader.model.random,
                model_size=weight_bytes(loaded.spec.repacks(loader.weights(setup.precision))),
            )
