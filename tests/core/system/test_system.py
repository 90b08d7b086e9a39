"""Files, cores, child processes and the package itself."""

import contextlib
import ctypes
import os
import subprocess
import sys
import threading
import time
import tomllib

import psutil
import pytest

from llamascope.core.backend.options import BackendOptions
from llamascope.core.bench import jobs
from llamascope.core.system import interrupts, paths, pip
from llamascope.core.system.cores import cgroup_quota
from llamascope.core.system.errors import Cancelled, UserError
from llamascope.core.system.progress import quiet
from llamascope.core.worker import hosts
from llamascope.core.worker.child import Child, how_it_ended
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
    (record,) = jobs.sweep_sizes([BackendOptions("numpy")], quiet, [stories.checkpoint()])
    assert (record.backend, record.model_n_params, len(record.samples_ts)) == ("numpy", 260_032, 3)


def test_a_child_s_refusal_reaches_the_parent():
    with pytest.raises(UserError, match="no shape"):
        list(jobs.sweep_sizes([BackendOptions("numpy")], quiet, ["shape:3M"]))


def test_cancelling_ends_the_child():
    def cancel(message, fraction):
        raise Cancelled

    before = psutil.Process().children()
    with pytest.raises(Cancelled):
        list(jobs.sweep_sizes([BackendOptions("numpy")], cancel))
    assert psutil.Process().children() == before


def test_a_silent_child_is_stopped():
    with pytest.raises(UserError, match="no sign"):
        list(Child("compile", {"backend": "numpy"}, limit_s=0).results(quiet))


CHILD_HOLDING_THE_GIL = """
import itertools, os, subprocess, sys
from llamascope.core.worker.child import receive_job, say
receive_job()
helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"], stdin=subprocess.DEVNULL)
say(result=[os.getpid(), helper.pid])
sum(itertools.repeat(0))
"""
# The child is started by a thread that then ends, which must not count as its parent's death.
PARENT = """
import concurrent.futures, sys, time
from llamascope.core.worker import child, hosts
hosts.local_worker = lambda: [sys.executable, "-P", "-c", sys.argv[1]]
with concurrent.futures.ThreadPoolExecutor() as pool:
    started = pool.submit(child.Child, "job", {}, 300, wrapper=sys.argv[2:]).result()
print(*next(started.results(lambda *doing: None)), flush=True)
time.sleep(300)
"""
WRAPPER = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("wrapper", [[], WRAPPER], ids=["direct", "under a profiler"])
def test_a_child_that_holds_the_gil_ends_with_its_killed_parent_and_so_do_its_own(wrapper):
    command = [sys.executable, "-P", "-c", PARENT, CHILD_HOLDING_THE_GIL, *wrapper]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        child, helper = (psutil.Process(int(pid)) for pid in parent.stdout.readline().split())
        family = psutil.Process(parent.pid).children(recursive=True)
        spent_s = child.cpu_times().user
        while child.cpu_times().user < spent_s + 0.1:  # until it is inside `sum`
            time.sleep(0.02)
        parent.kill()
    for _ in range(1000):
        if not (left := list(filter(is_running, family))):
            break
        time.sleep(0.02)
    for process in left:
        process.kill()
    assert helper in family and left == []


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (3221225477, "crashed (access violation, 0xC0000005)"),
        (3221225725, "stack overflow"),
        (3221225501, "illegal instruction"),
        (3221226505, "abort"),
        (3221225506, "0xC0000022"),
        (-11, "crashed (SIGSEGV)"),
        (137, "memory runs out"),
        (9, "ended with code 9"),
    ],
)
def test_a_crash_is_named_on_every_system(code, words):
    assert words in how_it_ended(code)


@pytest.mark.parametrize(
    ("system", "python", "start"),
    [
        ("win32", r"C:\Program Files\Python\python.exe", r'`& "C:\Program Files\Python\python.exe" -m pip'),
        ("win32", r"C:\work(2)\python.exe", r'`& "C:\work(2)\python.exe" -m pip'),
        ("win32", r"C:\work\.venv\Scripts\python.exe", r"`C:\work\.venv\Scripts\python.exe -m pip"),
        ("linux", "/my work/$1/python", "`'/my work/$1/python' -m pip"),
    ],
)
def test_a_pip_command_can_be_pasted_into_the_system_s_shell(monkeypatch, system, python, start):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(sys, "executable", python)
        command = pip.command("install numba")
    assert command.startswith(start)


def test_windows_is_not_told_to_run_ssh_copy_id(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        said = str(hosts.unreachable("box", "Permission denied"))
    assert "ssh-copy-id" not in said and "authorized_keys" in said


def test_every_folder_is_in_the_installed_package():
    listed = tomllib.loads((paths.PACKAGE / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    inits = (
        init
        for top in ("core", "gui", "kernels", "resources")
        for init in (paths.PACKAGE / top).rglob("__init__.py")
    )
    found = {".".join(("llamascope", *init.parent.relative_to(paths.PACKAGE).parts)) for init in inits}
    assert set(listed) == found | {"llamascope"}
