"""A CPU kernel's assembly, and Numba's errors."""

import pytest

from llamascope.core.lab import vectorisation
from llamascope.core.lab.listing import CodeListing
from support.lab import here, job, python, wanted


def assembled(source):
    (found,) = job(task="assemble", experiment=wanted("matvec", [source], ["8x8"]))
    return found


@pytest.mark.parametrize(("variant", "word"), [("scalar", "Not vectorised"), ("simd", "Vectorised")])
def test_the_verdict_follows_the_assembly_even_once_numba_has_cached_it(variant, word):
    assert here("matvec", [variant], ["8x8"])[0].correct
    listing = assembled(variant)
    assert list(listing.assembly) == ["kernel"] and vectorisation.verdict(listing).startswith(word)


def test_arms_vector_and_scalar_loops_are_told_apart():
    def verdict(instruction):
        lines = [".LBB0_1:", "ldr q0, [x0], #16", instruction, "b.ne .LBB0_1"]
        return vectorisation.verdict(CodeListing(language="arm", assembly={"kernel": lines}))

    assert verdict("fmla v1.4s, v0.4s, v2.4s").startswith("Vectorised: an inner loop computes on 128-bit")
    assert verdict("fmadd s1, s0, s2, s1").startswith("Not vectorised")


def test_a_library_call_has_no_assembly_and_a_helper_called_from_python_has():
    assert "library" in assembled("blas").no_assembly
    helper = "import numba\n@numba.njit\ndef double(x):\n    for i in range(len(x)): x[i] *= 2"
    assert "double" in assembled(python("k", "double(x)", helper)).assembly


@pytest.mark.parametrize(
    ("wrong", "words"),
    [("x[0, 1]", "with 2 indices"), ("oops", "name 'oops' is not defined"), ("x.lenght", "'lenght'")],
)
def test_numbas_error_is_one_plain_sentence_at_its_line(wrong, words):
    source = python("k", f"out[:] = 0\nout[0] = {wrong}", "import numba\n@numba.njit")
    (row,), (fault,) = here("matvec", [source], ["8x8", "9x9"]), assembled(source).faults
    assert row.error == f"k.py:6: {fault.words}" and fault.line == 6
    assert words in fault.words and fault.words.isprintable() and len(fault.words) < 250


def test_an_error_in_a_helper_is_placed_in_the_helper():
    head = "import numba\n@numba.njit\ndef first(x):\n    return x.lenght\n@numba.njit"
    (fault,) = assembled(python("k", "out[0] = first(x)", head)).faults
    assert fault.line == 5 and "'lenght'" in fault.words
