"""A model's file is written over while it is in use."""

import os

import numpy as np
import pytest

from llamascope.core.hub.opening import open_model
from llamascope.core.system.errors import UserError
from support.checkpoints import CONFIG, random_state, write_folder

HEAD = random_state(CONFIG)["lm_head.weight"]


@pytest.fixture(params=["preadv", "seek, as on Windows"])
def path(request, tmp_path, monkeypatch):
    if request.param != "preadv":
        monkeypatch.delattr(os, "preadv", raising=False)
    os.utime(path := write_folder(tmp_path) / "model.safetensors", (1, 1))
    return path


@pytest.mark.parametrize("share", [0, 1], ids=["emptied", "same size"])
def test_reading_weights_that_were_written_over_is_refused(path, share):
    head = open_model(str(path)).weights.lm_head
    path.write_bytes(bytes(share * path.stat().st_size))
    with pytest.raises(UserError, match="has changed since it was opened"):
        head.expanded()


def test_weights_that_are_loaded_no_longer_depend_on_the_file(path):
    head = open_model(str(path)).weights.lm_head
    whole, rows = head.expanded(), head.floats(3, 9)
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(whole, HEAD)
    np.testing.assert_array_equal(rows, HEAD[3:9])


def test_two_backends_share_one_f32_copy_which_goes_with_the_last(path):
    head = open_model(str(path)).weights.lm_head
    first = head.expanded()
    assert np.shares_memory(first, head.expanded())
    first[:] = 0
    del first
    np.testing.assert_array_equal(head.expanded(), HEAD)
