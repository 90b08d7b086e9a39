import os

import pytest

from llamascope.core.system.disk_cache import DiskCache

CACHE = DiskCache("things", most_entries=2)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMASCOPE_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("content", [b"machine code", b""])
def test_content_is_made_once_for_each_key(content):
    assert CACHE.get_or_make(("kernel", 1), lambda: content) == content
    assert CACHE.get_or_make(("kernel", 1), lambda: pytest.fail("it was made twice")) == content
    assert CACHE.get(("kernel", 2)) is None
    assert DiskCache("others", 2).get(("kernel", 1)) is None


def test_an_entry_that_is_cut_or_changed_at_any_byte_is_made_again():
    CACHE.put("key", b"content")
    whole = CACHE.path("key").read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            CACHE.path("key").write_bytes(damaged)
            assert CACHE.get("key") is None
    assert CACHE.get_or_make("key", lambda: b"anew") == CACHE.get("key") == b"anew"


def test_the_oldest_entries_make_way():
    for second, key in enumerate("abc"):
        CACHE.put(key, key.encode())
        os.utime(CACHE.path(key), (second, second))
    assert [CACHE.get(key) for key in "abc"] == [None, b"b", b"c"]


def test_a_cache_that_cannot_be_written_still_gives_the_content(tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    assert CACHE.get_or_make("key", lambda: b"content") == b"content"
