"""The sweep over model sizes, which runs in a child process."""

import psutil
import pytest

from llamascope.core.backend.options import BackendOptions
from llamascope.core.bench import jobs
from llamascope.core.system.errors import Cancelled, UserError
from llamascope.core.system.progress import quiet
from support import stories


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
