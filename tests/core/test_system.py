"""Files, cores, child processes and the package itself."""

import ctypes
import os
import threading
import time
import tomllib

import psutil
import pytest

from llamascope.core import interrupts, jobs, paths
from llamascope.core.backend import Setup
from llamascope.core.child import Child
from llamascope.core.cores import cgroup_quota
from llamascope.core.errors import Cancelled, UserError
from llamascope.core.progress import quiet
from support import stories


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "50000 100000"}, 1),
        ({"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_container_s_cpu_quota_is_found(tmp_path, files, cpus):
    for name, text in (files | {"own": "0::/a/b"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_quota(tmp_path, tmp_path / "own") == cpus


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "chart.csv").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="No space left"):
        paths.write_whole(tmp_path / "chart.csv", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_file_that_is_replaced_keeps_its_link_and_its_mode(tmp_path):
    (real := tmp_path / "real.csv").write_bytes(b"old")
    real.chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to(real)
    paths.write_whole(link, b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o600)


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    writer = threading.Thread(target=paths.write_whole, args=(pipe, b"rows"))
    writer.start()
    assert (pipe.read_bytes(), pipe.is_fifo()) == (b"rows", True)
    writer.join()


def test_ctrl_c_inside_a_callback_from_c_is_not_lost():
    @ctypes.CFUNCTYPE(None)
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(SystemExit, match="130"), interrupts.ending_quietly():
        interrupted()
        for _ in range(1000):
            time.sleep(0.01)


def test_a_sweep_comes_back_from_a_child_as_records():
    (record,) = jobs.sweep_sizes([Setup("numpy")], quiet, [stories.checkpoint()])
    assert (record.backend, record.model_n_params, len(record.samples_ts)) == ("numpy", 260_032, 3)


def test_a_child_s_refusal_reaches_the_parent():
    with pytest.raises(UserError, match="no shape"):
        list(jobs.sweep_sizes([Setup("numpy")], quiet, ["shape:3M"]))


def test_cancelling_ends_the_child():
    def cancel(message, fraction):
        raise Cancelled

    before = psutil.Process().children()
    with pytest.raises(Cancelled):
        list(jobs.sweep_sizes([Setup("numpy")], cancel))
    assert psutil.Process().children() == before


def test_a_silent_child_is_stopped():
    with pytest.raises(UserError, match="no sign"):
        list(Child("compile", {"backend": "numpy"}, limit_s=0).results(quiet))


def test_every_folder_is_in_the_installed_package():
    listed = tomllib.loads((paths.PACKAGE / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    inits = (
        init
        for top in ("core", "gui", "kernels", "resources")
        for init in (paths.PACKAGE / top).rglob("__init__.py")
    )
    found = {".".join(("llamascope", *init.parent.relative_to(paths.PACKAGE).parts)) for init in inits}
    assert set(listed) == found | {"llamascope"}
