"""Makes `.venv` ready for `scripts/run` or `scripts/test`. It needs only the standard library.

    python3 scripts/install.py run|test

Everything it says goes to standard error. It leaves `.venv/ready-run` or `.venv/ready-test`, which the
two scripts look for so as to skip it.
"""

import ctypes
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def succeeds(*command: object) -> bool:
    return (
        subprocess.run([str(word) for word in command], stdout=sys.stderr, cwd=ROOT, check=False).returncode
        == 0
    )


def loads(library: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(library)
    except OSError:
        return None


def cuda_extra() -> str | None:
    """The CuPy that suits the NVIDIA driver, if there is one that is new enough."""
    driver, version = loads("libcuda.so.1"), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)) or version.value < 12000:
        return None
    return "cuda13" if version.value >= 13000 else "cuda12"


def apt_install(packages: list[str], purpose: str) -> None:
    """Install `packages` on Debian or Ubuntu, asking first unless we are root."""
    sudo = [] if sys.platform == "win32" or os.geteuid() == 0 else ["sudo"]
    if not shutil.which("apt-get"):
        say(f"{purpose} needs what Debian calls {', '.join(packages)}. Install your system's equivalents.")
        return
    install = [*sudo, "apt-get", "install", "-y", "-qq", "--no-install-recommends", *packages]
    if sudo:
        say(f"{purpose} needs system packages:\n  {' '.join(install)}")
        if not sys.stdin.isatty():
            return
        say("Run that now? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            return
    succeeds(*sudo, "apt-get", "update", "-qq")
    if not succeeds(*install):
        say(f"That failed. {purpose} may not work until those packages are installed.")


def make_venv() -> None:
    if PYTHON.exists() and (VENV / "bin" / "pip").exists():
        return
    say("Making .venv")
    if not succeeds(sys.executable, "-m", "venv", VENV):
        apt_install([f"python3.{sys.version_info.minor}-venv"], "Python's venv module")
        if not succeeds(sys.executable, "-m", "venv", VENV):
            sys.exit("Could not make .venv. Install Python's venv module, and run this again.")


def main(purpose: str) -> None:
    if sys.platform == "linux":
        missing = list(runpy.run_path(str(ROOT / "core" / "qt_libraries.py"))["missing"]().values())
        if not any(Path("/usr/share/fonts").rglob("*.[ot]t[fc]")):
            missing.append("fonts-dejavu-core")
        if missing:
            apt_install(missing, "The window")
        ssh_server = shutil.which("sshd") or Path("/usr/sbin/sshd").exists()
        if purpose == "test" and os.environ.get("CI") and not (ssh_server and shutil.which("ssh")):
            apt_install(["openssh-client", "openssh-server"], "The tests of --host")
    make_venv()
    cuda = cuda_extra()
    extras = [cuda] if cuda else []
    if purpose == "test":
        extras += ["dev"] if cuda else ["dev", "nvrtc"]
        extras += ["oracles"] if os.environ.get("CI") else []
    if cuda == "cuda13" and any(VENV.glob("lib/*/site-packages/cupy_cuda12x-*")):
        succeeds(
            PYTHON, "-m", "pip", "uninstall", "-qy", "cupy-cuda12x"
        )  # The two would overwrite each other.
    target = f".[{','.join(extras)}]" if extras else "."
    say(f"Installing {target} into .venv; this takes a few minutes, once")
    options = ["-q", "--disable-pip-version-check"]
    options += ["--no-compile"] if os.environ.get("CI") else []  # Most of torch is never imported.
    if not succeeds(PYTHON, "-m", "pip", "install", *options, "-e", target):
        sys.exit("The install failed; pip's reason is above. Mend that, and run this again.")
    for ready in {"run", purpose}:
        (VENV / f"ready-{ready}").touch()


if __name__ == "__main__":
    main(sys.argv[1])
