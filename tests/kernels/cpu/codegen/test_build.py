"""The disk cache of machine code. These tests use the simple backends' loop, which compiles in a moment."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from llamascope.kernels.cpu.codegen import build, llvm


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """An empty cache. Calling this acts as a new process that loads the loop, and says if it compiled."""
    monkeypatch.setenv("LLAMASCOPE_CACHE", str(tmp_path / "cache"))

    def load():
        monkeypatch.setattr(build, "_code", {})
        monkeypatch.setattr(build, "_libraries", {})
        build.fingerprint.cache_clear()
        messages = []
        multiply_rows = build.scalar_library(lambda *said: messages.append(said)).function("multiply_rows", 6)
        y, matrix, x = np.zeros(2, np.float32), np.float32([[1, 2], [3, 4]]), np.float32([5, 6])
        multiply_rows(y.ctypes.data, matrix.ctypes.data, x.ctypes.data, 2, 0, 2)
        assert y.tolist() == [17, 39]
        return bool(messages)

    yield load
    build.fingerprint.cache_clear()


def test_only_the_first_start_compiles(restart):
    assert [restart(), restart()] == [True, False]
    assert not build.COMPILER.is_warm()  # the fused backends are still to do


def test_damaged_code_is_compiled_again(restart, tmp_path):
    restart()
    (stored,) = (tmp_path / "cache").rglob("*.entry")
    for damaged in (stored.read_bytes()[:-9], b""):
        stored.write_bytes(damaged)
        assert [restart(), restart()] == [True, False]


def test_a_cache_that_cannot_be_written_only_costs_time(restart, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert [restart(), restart()] == [True, True]


def test_code_from_other_source_is_not_used_and_does_not_pile_up(restart, tmp_path, monkeypatch):
    source = shutil.copytree(Path(build.__file__).parents[1], tmp_path / "source")
    monkeypatch.setattr(build, "__file__", str(source / "codegen/build.py"))
    monkeypatch.setattr(build, "_CACHE", replace(build._CACHE, most_entries=2))
    for edit in range(4):
        (source / "fused/steps.py").write_text(f"# edit {edit}")
        assert restart()
    assert len(list((tmp_path / "cache").rglob("*.entry"))) == 2
    assert not restart()


def test_code_from_another_processor_or_numba_is_not_used(restart, monkeypatch):
    restart()
    host = llvm.host()
    monkeypatch.setattr(llvm, "host", lambda: replace(host, cpu="generic"))
    assert restart()
    monkeypatch.setattr(build.importlib.metadata, "version", lambda name: "0.1")
    assert restart()


def test_a_warm_start_generates_without_importing_numba():
    build.COMPILER.warm()
    script = """
import sys
from llamascope.core.backend.options import BackendOptions
from llamascope.core.formats.shapes import open_shape
from llamascope.core.system.progress import quiet
from llamascope.kernels.cpu.codegen import build
from llamascope.kernels.cpu.fused import backend
from llamascope.kernels.cpu.simple import naive
assert build.COMPILER.is_warm()
weights = open_shape("shape:15M").weights
for module in (naive, backend):
    assert module.load(weights, BackendOptions(threads=2), 8, quiet).logits([1]).std() > 0
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
