# Sourced by `run` and `test`, with $root and $purpose set: installs once, and again if the dependencies change.
ready=$root/.venv/ready-$purpose
if [ ! -e "$ready" ] || [ ! -x "$root/.venv/bin/python" ] || [ "$root/pyproject.toml" -nt "$ready" ]; then
  for python in python3 python3.14 python3.13 python3.12 python3.11 python ""; do
    if [ -z "$python" ]; then
      echo "Llamascope needs Python 3.11 or later, and none is on the PATH." >&2
      exit 2
    fi
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  "$python" "$root/scripts/install.py" "$purpose"
fi
