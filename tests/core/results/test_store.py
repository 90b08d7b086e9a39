import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from llamascope.core.bench.sweep import RunWriter
from llamascope.core.lab import history
from llamascope.core.results import store as store_module
from llamascope.core.results.store import VERSION, Contents, Heading, Store
from llamascope.core.system.errors import UserError
from support.results import record


def execute(store, script):
    with contextlib.closing(sqlite3.connect(store.path)) as db:
        db.executescript(script)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_kept_sample_of_each_version_opens(version):
    store = Store()
    execute(store, Path(__file__).with_name(f"runs-v{version}.sql").read_text(encoding="utf-8"))
    live, sweep = store.runs()
    assert (sweep.id, sweep.name, sweep.kind, sweep.host, sweep.n_results) == (
        1,
        "café",
        "bench",
        "me@box",
        2,
    )
    measured, failed = store.records(sweep.id)
    assert (measured.backend, measured.avg_ts, measured.samples_ts) == ("cpu", 100, [99, 100, 101])
    assert (failed.avg_ts, failed.error) == (None, "It did not fit.")
    assert (live.id, live.has_profile, store.profile(live.id)) == (2, True, {"any": ["document"]})
    assert store.keep("bench", [record()]) == 4  # The third was deleted, or is the lab's.


def test_an_older_store_is_read_untouched_and_upgraded_whole_by_the_first_write():
    store = Store()
    execute(store, Path(__file__).with_name("runs-v1.sql").read_text(encoding="utf-8"))
    written = store.path.read_bytes()
    before = {run: store.records(run.id) for run in store.runs()}
    assert store.document_runs("lab") == [] and store.path.read_bytes() == written
    heading = Heading("r1", "", "lab", None, "")
    run_id = store.keep_document(heading, "matvec", [1, 2], Contents(["matvec"], ["mine"], []))
    assert {run: store.records(run.id) for run in store.runs()} == before
    assert [run.id for run in store.document_runs("lab", "matvec")] == [run_id]
    assert store.document(run_id, list[int]) == [1, 2] and store.document_runs("lab", "sgemm") == []


def test_a_kept_sample_of_a_lab_run_opens():
    store = Store()
    execute(store, Path(__file__).with_name("runs-v2.sql").read_text(encoding="utf-8"))
    (run,) = history.load(store, "matvec", {})
    assert (run.document.rows[0].us, run.document.sources[0].filename) == (2, "mine.py")


def test_runs_are_named_filtered_and_deleted_with_all_that_they_hold():
    store, name = Store(), "Robert'); DROP TABLE runs; --"
    assert (store.runs(), store.path.exists()) == ([], False)
    first = store.keep("bench", [record(), record(backend="cuda", gpu_info="A GPU")], profile=[1])
    second = store.keep("live", [record(model="lone \udcff surrogate")])
    store.rename(first, name)
    assert [run.name for run in store.runs() if run.matches(["CUDA", "a gpu"])] == [name]
    with pytest.raises(UserError, match="no run 9"):
        store.delete([first, 9])
    assert len(store.records(first)) == 2
    store.delete([first])
    assert [run.id for run in store.runs()] == [second]
    assert [one.model for one in store.latest(10)] == ["lone \udcff surrogate"]


def test_instances_share_a_store_from_its_first_moment():
    writer = (
        "import sys; from llamascope.core.results.store import Store, Record; sys.stdin.read()\n"
        "for n in range(15): Store().keep('bench', [Record(*'mmbp', 1, n_gen=n)], uid=sys.argv[1])"
    )
    writers = [subprocess.Popen([sys.executable, "-c", writer, uid], stdin=subprocess.PIPE) for uid in "abc"]
    for one in writers:
        one.stdin.close()
    assert [one.wait() for one in writers] == [0, 0, 0]
    store = Store()
    assert [[one.n_gen for one in store.records(run.id)] for run in store.runs()] == [list(range(15))] * 3


def cut_short(store):
    store.path.write_bytes(store.path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda store: store.path.write_bytes(b"not a database" * 500), "damaged"),
        (cut_short, "damaged"),
        (lambda store: execute(store, "PRAGMA application_id = 7"), "another program"),
        (lambda store: execute(store, f"PRAGMA user_version = {VERSION + 1}"), "later Llamascope"),
    ],
)
def test_a_store_that_cannot_be_read_says_so_and_is_left_alone(spoil, words):
    store = Store()
    store.keep("bench", [record()])
    spoil(store)
    before = store.path.read_bytes()
    for act in (store.runs, lambda: store.keep("bench", [record()]), lambda: store.delete([1])):
        with pytest.raises(UserError, match=words):
            act()
    assert store.path.read_bytes() == before


def test_a_store_with_any_one_page_damaged_is_not_written_to():
    store = Store()
    store.keep("bench", [record(n_depth=depth) for depth in range(20)], profile=[1])
    whole = store.path.read_bytes()
    for start in range(0, len(whole), 4096):
        damaged = whole[:start] + b"\xa5" * 4096 + whole[start + 4096 :]
        store.path.write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            store.keep("bench", [record()])
        assert store.path.read_bytes() == damaged


def test_a_full_disk_stops_no_sweep_and_what_was_missed_is_stored_once_there_is_room(monkeypatch):
    store, complaints, connect = Store(), [], sqlite3.connect
    old = store.keep("bench", [record()])

    def cramped(*arguments, **options):
        db = connect(*arguments, **options)
        db.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the present size.
        return db

    def sweep():
        monkeypatch.setattr(store_module.sqlite3, "connect", cramped)
        yield from (record(n_depth=depth, sample_text="x" * 9000) for depth in (1, 2))
        assert [(run.id, run.n_results) for run in store.runs()] == [(old, 1)]
        monkeypatch.setattr(store_module.sqlite3, "connect", connect)
        yield record(n_depth=3)

    writer = RunWriter(store, complaints.append)
    assert len(list(writer.keep(sweep()))) == 3
    (complaint,) = complaints
    assert "disk is full" in complaint
    assert [one.n_depth for one in store.records(writer.run.id)] == [1, 2, 3]
