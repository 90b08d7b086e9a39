"""The logit check that a backend passes before any of its speeds count."""

import contextlib
import functools
import hashlib
from dataclasses import replace

import numpy as np

from .. import paths
from ..backend import Setup
from ..encodings import Floats
from ..errors import UserError
from ..ladder import Ladder
from ..model import Weights, is_f32
from ..progress import Progress
from .environment import processor, versions

F32_TOLERANCE = 1e-4  # of the largest logit
KL_TOLERANCE = 0.006
_PROMPT, _STEPS = 5, 3


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True, dtype=np.float64)).astype(np.float32)


def kl_divergence(expected_logs: Floats, actual_logs: Floats) -> np.ndarray:
    """For each row of two sets of log-probabilities, in nats."""
    return (np.exp(expected_logs) * (expected_logs - actual_logs)).sum(axis=-1, dtype=np.float64)


def logit_fault(ladder: Ladder, setup: Setup, weights: Weights, progress: Progress) -> str | None:
    """How the backend's logits differ from the reference's, or None when they are within tolerance."""
    rung = ladder.rung(setup.backend)
    tokens = np.random.default_rng(0).integers(0, weights.config.vocab, _PROMPT + _STEPS).tolist()

    def checking(message: str, fraction: float | None) -> None:
        progress(f"Checking {rung.id} against the reference, once", fraction)

    with contextlib.closing(rung.load(weights, setup, len(tokens), checking)) as backend:
        backend.prefill(tokens[:_PROMPT])
        actual = backend.logits(tokens[_PROMPT:])
    expected = ladder.reference_logits(weights, tokens)[_PROMPT:]
    if not np.isfinite(expected).all():
        raise UserError("These weights give NaN or infinite logits. The file is damaged; download it again.")
    if (rung.expands or is_f32(weights)) and not rung.rounds:
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        return None if error <= F32_TOLERANCE else f"logits are off by {error:.2g} of the largest"
    kl = kl_divergence(log_softmax(expected), log_softmax(actual)).mean()
    return None if kl < KL_TOLERANCE else f"KL divergence from the f32 pass is {kl:.2g}"


def require_correct(ladder: Ladder, setup: Setup, weights: Weights, progress: Progress) -> None:
    """Check the backend on the first two layers of `weights`, unless this build has passed that before."""
    weights = weights.cut(2)
    rung = ladder.rung(setup.backend)
    case = (
        _build(),
        ladder.gpu(setup.device) if rung.on_gpu else processor(),
        replace(setup, threads=min(setup.threads, 2)),
        weights.config,
        [tensor.encoding for tensor in weights.matrices()],
        [vector.shape for vector in weights.vectors()],
    )
    verdict = paths.cache() / "passed" / hashlib.sha256(repr(case).encode()).hexdigest()[:32]
    if verdict.exists():
        return
    if fault := logit_fault(ladder, setup, weights, progress):
        raise UserError(
            f"{rung.id} failed its check against the reference on this model: its {fault}. "
            "Choose another backend or precision, and report this with the output of `llamascope doctor`."
        )
    with contextlib.suppress(OSError):  # without a cache the check is only repeated
        verdict.parent.mkdir(parents=True, exist_ok=True)
        verdict.touch()


@functools.cache
def _build() -> str:
    """A digest of the kernels' source and of the libraries that compile it."""
    digest = hashlib.sha256(repr(versions()).encode())
    for path in sorted((paths.PACKAGE / "kernels").rglob("*")):
        if path.suffix in (".py", ".cu", ".cuh"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
