"""Check the profiler on this machine: what it accounts for, what it diagnoses, and whether CUPTI agrees.

    python scripts/check_profile.py [FOLDER] [--gpu-only] [--load quiet|busy|both] [--model MODEL]

Run it on a quiet machine. The busy half starts two spinning processes for each core, and every CPU backend
must then be diagnosed as `busy`; in the quiet half, none may be.

The comparison with CUPTI needs a GPU and PyTorch. With FOLDER, each profile and each comparison is also
saved there as JSON. The exit code is 1 if a check fails.
"""

# The `llamascope` package exists only once it is installed.
# pyright: reportMissingImports=false

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.protocols import Detail, Request, TokenChunk
from llamascope.core.backend.spec import BackendSpec
from llamascope.core.backend.traces import KERNEL
from llamascope.core.formats.shapes import open_shape
from llamascope.core.profile import wording
from llamascope.core.profile.measuring import ProfilePlan, measure_profile
from llamascope.core.profile.report import Profile
from llamascope.core.system import paths
from llamascope.core.system.cores import usable_cores
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import REGISTRY

DIAGNOSES = {"cuda-naive": "bus", "cuda-cublas": "launches", "threads": "memory", "cpu-naive": "arithmetic"}


class Launch(NamedTuple):
    """As CUPTI saw it, in microseconds."""

    name: str
    start: float
    end: float


class Pair(NamedTuple):
    name: str
    ours_us: float
    theirs_us: float

    @property
    def agrees(self) -> bool:
        return abs(self.ours_us - self.theirs_us) <= max(3, 0.1 * self.theirs_us)


def under_cupti(spec: BackendSpec, shape: str, tokens: int) -> tuple[list[TokenChunk], list[Launch]]:
    """Some tokens with our stamps, and all that CUPTI saw on the GPU up to the last of them."""
    import torch

    weights = open_shape(shape).weights
    request = Request(1, np.zeros(tokens, np.float32), detail=Detail.EVERYTHING)
    torch.cuda.init()
    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler,
        contextlib.closing(spec.load(weights, BackendOptions(spec.id), tokens, quiet)) as backend,
    ):
        list(backend.generate(request))
        backend.truncate(0)
        chunks = list(backend.generate(request))
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(path := Path(folder) / "trace.json"))
        events = json.loads(path.read_text("utf-8"))["traceEvents"]
    on_gpu = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    launches = [Launch(event["name"], event["ts"], event["ts"] + event["dur"]) for event in on_gpu]
    return chunks, sorted(launches, key=lambda launch: launch.end)


def _kernels(chunk: TokenChunk) -> list[tuple[str, float]]:
    """Each kernel's name and microseconds, in one token of a simple backend."""
    spans = chunk.stamps.loose if chunk.stamps else ()
    return [(name, (end - start) / 1000) for lane, name, _, start, end in spans if lane == KERNEL]


def _pair_naive(chunks: Sequence[TokenChunk], launches: Sequence[Launch]) -> list[Pair]:
    ours = [kernel for chunk in chunks for kernel in _kernels(chunk)]
    theirs = [launch for launch in launches if launch.name == "matvec"][-len(ours) :]
    return [Pair(*kernel, launch.end - launch.start) for kernel, launch in zip(ours, theirs, strict=True)]


def _pair_stages(chunks: Sequence[TokenChunk], launches: Sequence[Launch]) -> list[Pair]:
    """A stage is what lies between two gates: from its first launch's start to its last one's end."""
    gates = [index for index, launch in enumerate(launches) if launch.name == "gate"]
    pairs = []
    for chunk in reversed(chunks):
        ours = _kernels(chunk)
        gates, mine = gates[: -len(ours) - 1], gates[-len(ours) - 1 :]
        for kernel, (before, after) in zip(ours, itertools.pairwise(mine), strict=True):
            pairs.append(Pair(*kernel, launches[after - 1].end - launches[before + 1].start))
    return pairs


def _pair_graph(chunks: Sequence[TokenChunk], launches: Sequence[Launch]) -> list[Pair]:
    """A kernel starts early and waits for the one before, so its time is from that one's end to its own."""
    ours = [
        (name, (end - start) / 1000, index == 0)
        for stamps in (chunk.stamps for chunk in chunks)
        if stamps and stamps.times_ns is not None
        for token in stamps.times_ns.tolist()
        for index, ((_, name, _), (start, end)) in enumerate(zip(stamps.slots[1:], token[1:], strict=True))
    ]
    theirs = [one for one in launches if not one.name.startswith(("Mem", "open_graph"))][-len(ours) - 1 :]
    return [
        Pair(name, us, launch.end - (max(launch.start, before.end) if after_gap else before.end))
        for (name, us, after_gap), (before, launch) in zip(ours, itertools.pairwise(theirs), strict=True)
    ]


def _pair_persistent(chunks: Sequence[TokenChunk], launches: Sequence[Launch]) -> list[Pair]:
    """A launch makes a whole chunk."""
    times = [chunk.stamps.times_ns for chunk in chunks if chunk.stamps]
    ours = [int(each[-1, -1, 1] - each[0, 1, 0]) / 1000 for each in times if each is not None]
    theirs = [launch for launch in launches if launch.name == "decode"][-len(ours) :]
    return [Pair("decode", us, launch.end - launch.start) for us, launch in zip(ours, theirs, strict=True)]


# backend: the tokens to compare, and how its times are paired with CUPTI's
PAIRINGS = {
    "cuda-naive": (4, _pair_naive),
    "cuda-cublas": (4, _pair_stages),
    "cuda": (32, _pair_graph),
    "cuda-persistent": (500, _pair_persistent),
}


def save(folder: Path | None, name: str, document: Any) -> None:
    if folder:
        (folder / f"{name}.json").write_text(json.dumps(document))


def check_cupti(spec: BackendSpec, folder: Path | None, shape: str = "15M") -> bool:
    tokens, pair = PAIRINGS[spec.id]
    chunks, launches = under_cupti(spec, shape, tokens)
    save(folder, f"cupti-launches-{spec.id}", launches[-2000:])
    pairs = pair(chunks, launches)
    save(folder, f"cupti-pairs-{spec.id}", pairs)
    print(f"{sum(one.agrees for one in pairs):,} of {len(pairs):,} launches agree within 10% or 3 µs")
    for name in dict.fromkeys(one.name for one in pairs):
        alike = [one for one in pairs if one.name == name]
        ours, theirs = (statistics.median(column) for column in list(zip(*alike, strict=True))[1:])
        worst = max((one.ours_us - one.theirs_us for one in alike), key=abs)
        print(f"  {name:<22} median {ours:9.2f} µs, CUPTI {theirs:9.2f} µs; furthest apart {worst:+.2f} µs")
    return all(one.agrees for one in pairs)


@contextlib.contextmanager
def busy_machine() -> Iterator[None]:
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"
    spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(2 * usable_cores())]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def profile_apart(plan: ProfilePlan) -> Profile:
    """By the command, in a process of its own: a profile takes its own children for part of the run."""
    options = "--backend", plan.setup.backend, "--precision", plan.setup.precision, "-n", str(plan.n_gen)
    command = [sys.executable, paths.PACKAGE / "main.py", "profile", plan.model, *options, "--json"]
    with tempfile.TemporaryDirectory() as home:  # It keeps the run there, and not among the user's.
        printed = subprocess.check_output(command, env=os.environ | {"LLAMASCOPE_HOME": home})
    return Profile.from_document(json.loads(printed))


def check_profile(spec: BackendSpec, folder: Path | None, trained: str | None, busy: bool = False) -> bool:
    model = trained or ("shape:110M" if spec.id == "threads" else "shape:15M")
    setup = BackendOptions(spec.id, "file" if trained else "f32", threads=0)
    plan = ProfilePlan(model, setup, 8 if spec.dequantises else 32 if busy or trained else 256)
    profile = profile_apart(plan) if busy else measure_profile(REGISTRY, plan, quiet)
    save(folder, f"profile-{spec.id}{'-busy' * busy}", profile.document())
    assert profile.diagnosis and profile.named_share
    print(f"{wording.title(profile.record)}: {'; '.join(wording.overview(profile))}")
    print(f"{profile.diagnosis.cause}: {profile.diagnosis.sentence}")
    if profile.gpu:
        print("; ".join(map(wording.roof, profile.roofs)), profile.gpu, sep="\n")
    cause = profile.diagnosis.cause
    if busy:
        return cause == "busy" and profile.record.busy is True
    expected = cause if trained else DIAGNOSES.get(spec.id, cause)
    return 0.9 <= profile.named_share <= 1.05 and cause == expected and not profile.record.busy


def compile_beside(spec: BackendSpec) -> subprocess.Popen[bytes]:
    """Fill the disk caches in another process."""
    arguments = "generate", "shape:15M", "--backend", spec.id, "-n", "3", "--threads", "1"
    return subprocess.Popen(
        [sys.executable, paths.PACKAGE / "main.py", *arguments], stdout=subprocess.DEVNULL
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--gpu-only", action="store_true", help="leave out the CPU's backends")
    parser.add_argument("--load", choices=("quiet", "busy", "both"), default="both", help="the halves to run")
    parser.add_argument("--model", help="the path of a trained model, in place of the random shapes")
    options = parser.parse_args()
    when_quiet = partial(check_profile, trained=options.model)
    folder, began_s, failed = options.folder, time.monotonic(), []
    if folder:
        folder.mkdir(parents=True, exist_ok=True)

    def attempt(what: str, check: Callable[[BackendSpec, Path | None], bool], spec: BackendSpec) -> None:
        print(f"\n== {what} of {spec.id} (at {time.monotonic() - began_s:.0f} s)", flush=True)
        try:
            passed = check(spec, folder)
        except Exception:
            passed = False
            traceback.print_exc(file=sys.stdout)
        failed.extend([] if passed else [f"{what} of {spec.id}"])
        print("ok" if passed else "FAILED", flush=True)

    on_gpu = [spec for spec in REGISTRY.available() if spec.on_gpu and options.load != "busy"]
    on_cpu = [] if options.gpu_only else [spec for spec in REGISTRY.available() if not spec.on_gpu]
    for_cpu, for_gpu = ([compile_beside(spec) for spec in specs] for specs in (on_cpu[-1:], on_gpu))
    with contextlib.suppress(ImportError):  # It is slow to import, and wants to be before CuPy.
        if on_gpu:
            import torch  # noqa: F401
    for process in for_gpu:
        process.wait()
    for what, check in (("profile", when_quiet), ("CUPTI's view", check_cupti)):
        for spec in on_gpu:
            attempt(what, check, spec)
    for process in for_cpu:
        process.wait()
    for spec in on_cpu if options.load != "busy" else ():
        attempt("profile", when_quiet, spec)
    if on_cpu and options.load != "quiet":
        with busy_machine():
            for spec in on_cpu:
                attempt("busy profile", partial(when_quiet, busy=True), spec)
    print(f"\n{time.monotonic() - began_s:.0f} s. Failed: {', '.join(failed) or 'nothing'}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
