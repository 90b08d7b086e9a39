"""Another machine, reached through the system's `ssh` and the user's own keys and configuration.

What ssh is told to run is a constant. Jobs, with their paths and prompts, travel on its standard input.
"""

import functools
import hashlib
import re
import shlex
import shutil
import sys
from pathlib import Path

from ..system import paths
from ..system.errors import UserError

FOLDER = ".llamascope"  # in the host's home: where `setup-host` installs
SSH_FAILED, NOT_FOUND = 255, 127  # exit codes

_HOST = re.compile(r"(ssh://)?(\w[\w.@+-]*@)?(\w[\w.:-]*|\[[0-9A-Fa-f:.]+\](:\d+)?|::[0-9A-Fa-f:.]+)")
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=6")

# The shell outlives the worker, because ssh reports a command that a signal killed as its own failure.
_START_WORKER = (
    f'read -r python; read -r main; own="$HOME/{FOLDER}"; PATH="$PATH:$HOME/.local/bin"; '
    'if [ -f "$own/app/main.py" ]; then "$own/venv/bin/python" "$own/app/main.py" worker; '
    "elif command -v llamascope >/dev/null; then llamascope worker; "
    'elif [ -f "$main" ]; then "$python" "$main" worker; '
    f"else exit {NOT_FOUND}; fi; exit $?"
)


def require_host(text: str) -> str:
    """Give `text` as ssh takes it. Refuse what ssh could read as an option, or a shell as a command."""
    if not _HOST.fullmatch(host := text.strip()):
        raise UserError(
            f"'{text}' is not a host. Give USER@BOX, a name from your ssh configuration, "
            "or ssh://USER@BOX:PORT."
        )
    if port := re.fullmatch(r"[^:]+:\d+", host):
        return f"ssh://{port[0]}"
    return host


def ssh(host: str, script: str) -> list[str]:
    """The command that has `sh` on `host` run `script`, whatever the login shell is."""
    host = require_host(host)
    if (program := shutil.which("ssh")) is None:
        raise UserError(f"Reaching {host} needs ssh, which is not on the PATH. Install an OpenSSH client.")
    options = [word for option in _OPTIONS for word in ("-o", option)]
    return [program, "-T", *options, "--", host, f"sh -c {shlex.quote(script)}"]


def local_worker() -> list[str]:
    return [sys.executable, str(paths.PACKAGE / "main.py"), "worker"]


def remote_worker(host: str) -> tuple[list[str], str]:
    """The command, and the lines that it reads first: where Llamascope is here, for a shared disk."""
    python, main, _ = local_worker()
    return ssh(host, _START_WORKER), f"{python}\n{main}\n"


def sources() -> list[Path]:
    """The files that a worker runs from."""
    folders = (paths.PACKAGE / name for name in ("core", "kernels", "resources"))
    found = (path for folder in folders for path in folder.rglob("*"))
    wanted = (".py", ".cu", ".cuh", ".json", ".txt")
    files = [paths.PACKAGE / "main.py", *(path for path in found if path.suffix in wanted)]
    return sorted(files, key=Path.as_posix)


@functools.cache
def build() -> str:
    """A digest that two machines share only if they measure in the same way."""
    digest = hashlib.sha256()
    for path in sources():
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def needs_setup(host: str, fault: str) -> UserError:
    return UserError(f"{fault} To put this one there, run: llamascope setup-host {shlex.quote(host)}")


def unreachable(host: str, said: str) -> UserError:
    key = (
        r"to install your key, add the line in your .ssh\id_*.pub file to ~/.ssh/authorized_keys there"
        if sys.platform == "win32"  # whose OpenSSH has no ssh-copy-id
        else f"`ssh-copy-id {host}` installs your key"
    )
    return UserError(
        f"ssh could not reach {host}: {said.rstrip('.') or 'it gave no reason'}. "
        f"Make sure that `ssh {host}` logs in without asking; {key}."
    )
