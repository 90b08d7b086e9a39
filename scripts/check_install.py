"""Installs the last commit as a stranger would, from a wheel and from a git URL, and uses it.

    python3 scripts/check_install.py

Each install is into a clean environment under a non-ASCII name, outside the checkout, and the package's
folder is made read-only. It needs Linux or macOS, git, and the standard library alone.

It also fails if `.venv`, where the tests run, has another version of a package than such an install gets.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PATIENCE_S = 180
# Root may write anywhere, unless it gives that up.
IS_ROOT = sys.platform != "win32" and os.geteuid() == 0
AS_A_USER = ["setpriv", "--bounding-set=-dac_override"] if IS_ROOT and shutil.which("setpriv") else []


def require(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(otherwise)


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"`{' '.join(words)}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def files_of(folder: Path) -> Iterator[str]:
    for path in folder.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            yield path.relative_to(folder).as_posix()


def check_contents(site: Path) -> None:
    (record,) = site.glob("llamascope-*.dist-info/RECORD")
    tops = {line.split("/")[0].split(",")[0] for line in record.read_text("utf-8").splitlines()}
    strangers = tops - {"llamascope", record.parent.name, ".."}
    require(not strangers, f"The install adds {strangers} to site-packages.")
    source = "main.py", "core", "gui", "kernels", "resources", "docs"
    committed = set(run("git", "-C", ROOT, "ls-tree", "-r", "--name-only", "HEAD", *source).splitlines())
    differing = committed ^ set(files_of(site / "llamascope"))
    require(not differing, f"The package and the source differ in {sorted(differing)}.")


def versions_in(environment: Path) -> dict[str, str]:
    listed = json.loads(run(environment / "bin" / "python", "-m", "pip", "list", "--format=json"))
    return {package["name"]: package["version"] for package in listed}


def check_tested_versions(environment: Path) -> None:
    users, tested = versions_in(environment), versions_in(ROOT / ".venv")
    differences = [
        f"{name} {tested.get(name)} where users get {version}"
        for name, version in users.items()
        if tested.get(name) != version and name not in ("pip", "setuptools")
    ]
    require(
        not differences,
        f"The tests run on {', '.join(differences)}. Delete .venv to install afresh. If that does not help, "
        "a package that only the tests need holds the version back, and must be installed apart.",
    )


def check_window(program: list[str], home: Path) -> None:
    """The window stores a run when its first generation has ended."""
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "LLAMASCOPE_HOME": str(home)}
    with subprocess.Popen([*program, "shape:15M"], env=environment, stderr=subprocess.PIPE) as window:
        deadline = time.monotonic() + PATIENCE_S
        while not (home / "runs.sqlite").exists() and window.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        window.send_signal(signal.SIGINT)
        said = window.communicate()[1].decode()
    require(window.returncode == 0 and (home / "runs.sqlite").exists(), f"The window stored no run.\n{said}")
    log = home / "llamascope.log"
    require(not log.exists(), log.read_text("utf-8") if log.exists() else "")


def check(environment: Path, home: Path) -> None:
    (site,) = environment.glob("lib/python*/site-packages")
    check_contents(site)
    program = [*AS_A_USER, str(environment / "bin" / "llamascope")]
    run("chmod", "-R", "a-w", site / "llamascope")
    try:
        output = json.loads(run(*program, "generate", "shape:15M", "-n", 8, "--json"))
        require(len(output["tokens"]) == 8, f"`generate` gave {output}.")
        check_window(program, home)
    finally:
        run("chmod", "-R", "u+w", site / "llamascope")


def main() -> None:
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM", "PYTHONPATH"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(prefix="羊驼 é ") as name:
        os.chdir(folder := Path(name))
        os.environ.update(LLAMASCOPE_HOME=str(folder / "home"), LLAMASCOPE_CACHE=str(folder / "cache"))
        run(sys.executable, "-m", "venv", environment := folder / "environment")
        pip, url = (environment / "bin" / "python", "-m", "pip", "-q"), f"git+{ROOT.as_uri()}"
        run(*pip, "wheel", "--no-deps", url)
        for way, what in (("wheel", *folder.glob("*.whl")), ("git URL", url)):
            run(*pip, "install", "--no-compile", what)
            check(environment, folder / way)
            if (ROOT / ".venv" / "ready-test").exists():
                check_tested_versions(environment)
            run(*pip, "uninstall", "--yes", "llamascope")
            print(f"From a {way}, `generate` runs and the window generates text.", flush=True)
        os.chdir(ROOT)


if __name__ == "__main__":
    main()
