"""Real files that tests need and the repository does not hold."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("LLAMASCOPE_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")


def missing(reason):
    """Skip the test; in CI, which has everything, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def data_file(name):
    """One of llama2.c's files: stories260K.bin, tok512.bin, tokenizer.bin and so on."""
    if not (SHARED / name).exists():
        missing(f"{name} is not in {SHARED}; set LLAMASCOPE_TEST_DATA to the folder that holds it")
    return SHARED / name


def oracle(module):
    """An optional package, such as torch. For transformers, see `support.in_transformers`."""
    try:
        return __import__(module)
    except ImportError:
        missing(f"{module} is not installed; `CI=true scripts/test` installs it")
