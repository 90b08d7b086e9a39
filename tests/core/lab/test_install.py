"""Installing the compiler, with a stand-in for pip."""

import sys

import pytest

from llamascope.core.lab import install
from llamascope.core.system.errors import UserError
from llamascope.core.system.progress import quiet

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="There is no CUDA compiler for macOS.")


@pytest.fixture
def pip(tmp_path, monkeypatch):
    """`python -m pip` finds this file first."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return tmp_path / "pip.py"


def test_pip_is_asked_for_the_extras_packages_alone(pip, tmp_path):
    pip.write_text(f"import sys; open({str(tmp_path / 'asked')!r}, 'w').write(' '.join(sys.argv))")
    install.install_tools("nvrtc", quiet)
    asked = (tmp_path / "asked").read_text().split()[1:]
    assert asked[0] == "install" and {"nvidia-cuda-nvrtc-cu12", "nvidia-cuda-nvdisasm"} < set(asked)
    assert not any("llamascope" in word or "13x" in word or "numba" in word for word in asked)


def test_a_failure_gives_pips_reason_and_the_command(pip):
    pip.write_text("print('Collecting'); print('ERROR: No matching distribution.'); raise SystemExit(1)")
    with pytest.raises(UserError, match=r"No matching distribution\. .*pip install"):
        install.install_tools("nvrtc", quiet)


@pytest.mark.parametrize(
    ("installed", "cuda_major", "extra"),
    [("", None, "nvrtc"), ("", 12, "cuda12"), ("", 13, "cuda13"), ("cupy-cuda12x", 13, "cuda12")],
)
def test_the_extra_suits_the_driver_and_never_adds_a_second_cupy(monkeypatch, installed, cuda_major, extra):
    def version(name):
        if name != installed:
            raise install.importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(install.importlib.metadata, "version", version)
    assert install.extra_for(cuda_major) == extra
