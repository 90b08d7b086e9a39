"""A user's kernel as a backend."""

import numpy as np
import pytest

from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.protocols import Request
from llamascope.core.backend.validation import kernel_fault
from llamascope.core.lab import experiment, storage
from llamascope.core.lab.rows import LabResult
from llamascope.core.system.progress import quiet
from llamascope.kernels.lab.proxy import KernelFailed
from llamascope.kernels.lab.registry import with_lab
from llamascope.kernels.registry import REGISTRY
from support.backends import assert_close, loaded, reference_logits
from support.lab import python
from support.networks import NETWORKS

LAB = with_lab(REGISTRY)


def kept(body, head=""):
    storage.keep_backend(python("k", body, head), "mine", [LabResult("k", "", 1.0, True)], [])
    return LAB.spec("mine")


@pytest.mark.parametrize("network", ["odd-sizes", "wide-heads-bias"])
def test_it_takes_over_a_cache_and_gives_the_references_logits(network):
    weights, tokens = NETWORKS[network], [5, 9, 2, 77, 3]
    with (
        loaded(LAB.spec("numpy"), weights, 8) as other,
        loaded(kept("out[:] = weights @ x"), weights, 8) as mine,
    ):
        other.prefill([*tokens[:2], 1])
        mine.import_state(other.export_state())
        mine.truncate(2)
        assert_close(reference_logits(weights, tokens)[2:], mine.logits(tokens[2:]), exact=True)
        assert (mine.export_state().length, mine.bytes_per_token) == (5, other.bytes_per_token)


def test_a_new_kernel_under_an_old_name_is_another_backend_and_is_checked_again():
    kept("out[:] = weights @ x")
    before = LAB.settle(BackendOptions("mine"))
    kept("out[:] = weights[:, :-1] @ x[:-1]")
    assert LAB.settle(BackendOptions("mine")) != before
    assert "are off by" in kernel_fault(LAB, BackendOptions("mine"), NETWORKS["plain"], quiet)


def test_a_kernel_that_takes_too_long_is_stopped(monkeypatch):
    monkeypatch.setattr(experiment, "TIMEOUT_S", 1)
    spec = kept(
        "out[:] = weights @ x; time.sleep(4 * (next(calls) == 20))", "import time; calls = iter(range(999))"
    )
    with loaded(spec, NETWORKS["plain"], 8) as backend, pytest.raises(KernelFailed, match="timed out"):
        list(backend.generate(Request(1, np.zeros(4, np.float32))))
