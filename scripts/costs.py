"""Measures what a model costs besides tok/s: the wait for a first token, memory, a pause and a switch.

    python scripts/costs.py model.gguf cuda cuda-persistent

The first backend is the one measured; the second is switched to and from.
"""

# pyright: reportMissingImports=false

import argparse
import itertools
import queue
import subprocess
import sys
import threading
import time
from typing import Any

import psutil

from llamascope.core.backend.loader import Loader
from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.sampler import Sampling
from llamascope.core.engine import commands, events
from llamascope.core.engine.engine import Engine
from llamascope.core.formats.shapes import open_shape
from llamascope.core.hub.opening import open_model
from llamascope.core.system import paths
from llamascope.core.system.cores import threads_beside_window
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import REGISTRY

CONTEXT, REPETITIONS = 4096, 6


def first_token_s(model: str, setup: BackendOptions) -> float:
    """From starting Python until it has printed a token."""
    words = ["generate", model, "-n", "1", "--backend", setup.backend, "--precision", setup.precision]
    command, start = [sys.executable, "-u", paths.PACKAGE / "main.py", *words], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as child:
        assert child.stdout
        child.stdout.read(1)
        elapsed_s = time.perf_counter() - start
        _, complaint = child.communicate()
    if child.returncode:
        sys.exit(complaint.decode(errors="replace"))
    return elapsed_s


def private_bytes() -> int:
    memory: Any = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def memory(reference: str, setup: BackendOptions) -> str:
    """Growth over a process that has loaded and closed a small model, and so holds the libraries."""
    Loader(REGISTRY, open_shape("15M"), 8).load(setup, quiet).backend.close()
    idle, loader = private_bytes(), Loader(REGISTRY, open_model(reference, None, quiet), CONTEXT)
    need = loader.need(setup)
    free = REGISTRY.free_bytes(need, setup.device)
    backend = loader.load(setup, quiet).backend
    backend.prefill([1] * 512)
    weights = sum(tensor.nbytes for tensor in loader.weights(setup.precision).matrices())
    floor = weights + need.cache_bytes
    words = f"weights and cache {floor / 1e6:,.0f} MB; private RAM {(private_bytes() - idle) / floor:.2f}×"
    if REGISTRY.spec(setup.backend).on_gpu:
        words += f"; VRAM {(free - REGISTRY.free_bytes(need, setup.device)) / floor:.2f}×"
    backend.close()
    return words


def reactions(reference: str, setups: list[BackendOptions]) -> str:
    """The slowest pause and switch between loaded backends: until it is made, and until its first token."""
    heard: queue.SimpleQueue[events.Event] = queue.SimpleQueue()
    engine = Engine(REGISTRY, heard.put)
    threading.Thread(target=engine.run, daemon=True).start()

    def answer_ms(command: commands.Command, *kinds: type) -> list[float]:
        while not heard.empty():
            heard.get()
        start, times_ms = time.perf_counter(), []
        engine.send(command)
        for kind in kinds:
            while not isinstance(event := heard.get(), kind) or getattr(event, "state", "") == "ended":
                if isinstance(event, events.Problem):
                    sys.exit(event.message)
            times_ms.append(1000 * (time.perf_counter() - start))
        return times_ms

    for command in commands.Select(setups[0]), commands.Open(reference), commands.Pace(keep_going=True):
        engine.send(command)
    answer_ms(commands.Start("", Sampling(seed=1), 256), events.Tokens)
    pauses, switches = [], []
    for setup in itertools.islice(itertools.cycle(setups[::-1]), REPETITIONS + 2):
        switches.append(answer_ms(commands.Select(setup), events.Switched, events.Tokens))
        time.sleep(0.1)
        pauses += answer_ms(commands.Pause(), events.StateChanged)
        answer_ms(commands.Continue(), events.Tokens)
    answer_ms(commands.Pause(), events.StateChanged)
    engine.close()
    made, going = map(max, zip(*switches[2:], strict=True))
    return f"pause {max(pauses):.0f} ms; switch {made:.0f} ms, and {going:.0f} ms to its first token"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("backends", nargs=2)
    parser.add_argument("--precision", default="file")
    options = parser.parse_args()
    if len(set(options.backends)) == 1:
        parser.error("Name two different backends.")
    setups = [
        BackendOptions(backend, options.precision, threads_beside_window()) for backend in options.backends
    ]
    _, *warm_s = (first_token_s(options.model, setups[0]) for _ in range(4))
    print(f"first token {min(warm_s):.1f} to {max(warm_s):.1f} s", flush=True)
    print(memory(options.model, setups[0]), flush=True)
    print(reactions(options.model, setups))


if __name__ == "__main__":
    main()
