"""A tunable goes from the command line to a record, and back."""

from llamascope.core.backend.options import BackendOptions, Tunables
from llamascope.core.bench.sweep import Sweep
from llamascope.core.results.records import Record
from llamascope.kernels.registry import REGISTRY

CHANGED = Tunables(block_threads=64, resident=True)


def test_only_the_backend_that_follows_a_tunable_keeps_it():
    settled = [REGISTRY.settle(BackendOptions(name, tunables=CHANGED)) for name in ("cuda-naive", "cuda")]
    assert [one.tunables for one in settled] == [CHANGED, Tunables()]


def test_a_sweeps_command_asks_for_the_tunables_that_were_changed():
    assert Sweep(["m"], tunables=CHANGED).command().endswith("-r 5 --block-threads 64 --resident")
    assert Sweep(["m"]).command().endswith("-r 5")


def test_a_record_names_its_tunables_and_gives_them_back():
    plain = Record("m", "m", "cuda-naive", "f32", 1)
    record = plain.with_tunables({"block_threads": 64, "resident": True})
    assert (record.variant, record.tunables) == ("cuda-naive block 64 resident", CHANGED)
    assert plain.with_tunables({"block_threads": 16, "resident": False}).variant == "cuda-naive"


def test_a_tunable_with_no_field_of_its_own_is_kept_among_the_settings():
    assert Record("m", "m", "cuda", "f32", 1).with_tunables({"kv_type": "q8_0"}).settings == {
        "kv_type": "q8_0"
    }
