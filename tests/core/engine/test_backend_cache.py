"""Which idle backends are closed. The machine has 1,000 bytes of memory and of VRAM, so 250 may lie idle."""

from types import SimpleNamespace

import pytest

from llamascope.core.backend.backend_cache import BackendCache
from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.registry import MemoryNeed


class Loaded:
    def __init__(self, name, weight_bytes=0, cache_bytes=0, on_gpu=False, sharing=None):
        self.setup, self.closed = BackendOptions(name), False
        self.need = MemoryNeed(on_gpu, weight_bytes, cache_bytes, sharing or name)

    def close(self):
        self.closed = True


@pytest.fixture
def cache():
    return BackendCache(SimpleNamespace(total_bytes=lambda need, device: 1000))


def closed(cache, *backends):
    """The names of those that were closed. The cache must hold exactly the others."""
    assert [cache.get(one.setup) for one in backends] == [None if one.closed else one for one in backends]
    return [one.setup.backend for one in backends if one.closed]


def closed_after_using(cache, *backends):
    for one in backends:
        cache.use(one)
    return closed(cache, *dict.fromkeys(backends))


@pytest.mark.parametrize(("cache_bytes", "evicted"), [(50, []), (51, ["a"])])
def test_idle_backends_may_hold_a_quarter_of_the_memory(cache, cache_bytes, evicted):
    backends = Loaded("a", 100), Loaded("b", 100, cache_bytes), Loaded("in use", 700)
    assert closed_after_using(cache, *backends) == evicted


def test_the_least_recently_used_is_evicted_first(cache):
    a, b, c, d = (Loaded(name, 100) for name in "abcd")
    assert closed_after_using(cache, a, b, c, a, d) == ["b"]


@pytest.mark.parametrize(("sharing", "evicted"), [("pool", []), (None, ["a"])])
def test_weights_that_idle_backends_share_are_counted_once(cache, sharing, evicted):
    idle = (Loaded(name, 200, 20, sharing=sharing) for name in "ab")
    assert closed_after_using(cache, *idle, Loaded("in use")) == evicted


def test_weights_shared_with_the_backend_in_use_are_free_but_each_kv_cache_counts(cache):
    assert closed_after_using(cache, *(Loaded(name, 500, 100, sharing="pool") for name in "abcd")) == ["a"]


def test_memory_and_vram_have_a_budget_each(cache):
    on_gpu = (Loaded(name, 200, on_gpu=True) for name in ("old gpu", "new gpu"))
    assert closed_after_using(cache, Loaded("cpu", 200), *on_gpu, Loaded("in use")) == ["old gpu"]


def test_at_most_twelve_are_kept_however_small(cache):
    assert closed_after_using(cache, *(Loaded(str(number)) for number in range(14))) == ["0", "1"]


def test_making_room_closes_only_what_it_must_and_never_the_spare(cache):
    backends = [Loaded("spare", 50), Loaded("gpu", 50, on_gpu=True), *(Loaded(name, 50) for name in "abc")]
    assert closed_after_using(cache, *backends) == []
    loader = SimpleNamespace(
        need=lambda setup: MemoryNeed(False, 100, 0),
        fits=lambda setup: sum(one.closed for one in backends) >= 2,
    )
    cache.make_room(loader, BackendOptions("new"), spare=backends[0])
    assert closed(cache, *backends) == ["a", "b"]
