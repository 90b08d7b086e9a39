"""What users stored with release 258e38a still opens whole.

That release wrote home/, runs.sql and exports/. Only the names of the machine and of its folders were
replaced. Never write these files again with a later release.
"""

import contextlib
import json
import shutil
import sqlite3
import zlib
from dataclasses import asdict

import pytest

from llamascope.core.lab import storage
from llamascope.core.profile.report import Profile
from llamascope.core.results.store import Store
from llamascope.core.system import paths
from llamascope.core.system.settings import Settings
from support.released import FOLDER, csv_rows

DUMP = (FOLDER / "runs.sql").read_text("utf-8")


def read_json(path):
    return json.loads(path.read_bytes())


def assert_holds(now, then, where=""):
    """Every value of `then` is in `now`, which may have gained fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{where}.{key} is gone"
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, value in enumerate(then):
            assert_holds(now[index], value, f"{where}[{index}]")
    else:
        assert now == then, where


def restore(place):
    db = sqlite3.connect(place)
    db.create_function("zlib", 1, lambda text: zlib.compress(text.encode()))
    db.executescript(DUMP)
    db.row_factory = sqlite3.Row
    return contextlib.closing(db)


def stored(query):
    """Rows of the release's store, read with none of today's code."""
    with restore(":memory:") as db:
        return [dict(row) for row in db.execute(query)]


@pytest.fixture
def home():
    shutil.copytree(FOLDER / "home", paths.home(), dirs_exist_ok=True)
    with restore(paths.home() / "runs.sqlite"):
        return paths.home()


def test_runs_of_every_kind_are_listed(home, llamascope):
    runs = stored("SELECT * FROM runs ORDER BY id DESC")
    assert {run["kind"] for run in runs} == {"bench", "live", "profile", "import"}
    for run in runs:
        run |= {name: run[name].split("\n") for name in ("models", "backends", "machine")}
        run["has_profile"] = run["kind"] in ("live", "profile")
    assert_holds(json.loads(llamascope("runs", "list", "--json")), runs)


@pytest.mark.parametrize("form", ["csv", "json", "jsonl"])
def test_the_stored_results_export_as_they_did(home, llamascope, tmp_path, form):
    read = {"csv": csv_rows, "json": json.loads, "jsonl": lambda text: [*map(json.loads, text.splitlines())]}
    llamascope("runs", "export", path := tmp_path / f"runs.{form}")
    now, then = (read[form](file.read_text("utf-8")) for file in (path, FOLDER / "exports" / path.name))
    assert len(then) == len(stored("SELECT id FROM results")) == 7
    assert_holds(now, then)


def test_the_profiles_open_with_every_figure_and_span(home):
    first, second = stored("SELECT * FROM profiles")
    for row in first, second:
        profile = Profile.from_document(Store().profile(row["run_id"]))
        then = json.loads(zlib.decompress(row["document"]))
        del then["diagnosis"]["sentence"]  # It is worded anew from the diagnosis's other fields.
        assert_holds(json.loads(json.dumps(profile.document())), then)


def test_a_stored_command_runs_again_and_its_results_pair_with_the_old_ones(home, llamascope):
    llamascope(*stored("SELECT command FROM runs WHERE id = 1")[0]["command"].split()[1:])
    pairs = json.loads(llamascope("runs", "compare", 1, 6, "--json"))
    assert [(pair["first"]["n_gen"], pair["second"]["n_gen"]) for pair in pairs] == [(0, 0), (4, 4)]


@pytest.mark.parametrize("form", ["csv", "json", "jsonl"])
def test_an_export_imports_whole(llamascope, tmp_path, form):
    llamascope("runs", "import", FOLDER / "exports" / f"runs.{form}")
    llamascope("runs", "export", path := tmp_path / "again.json")
    now, then = (
        sorted(read_json(file), key=lambda row: row["run_uid"])
        for file in (path, FOLDER / "exports/runs.json")
    )
    assert_holds(now, then)


@pytest.mark.parametrize("form", ["csv", "json", "jsonl"])
def test_an_export_adds_nothing_to_the_store_that_it_came_from(home, llamascope, form):
    before = llamascope("runs", "list", "--json")
    llamascope("runs", "import", FOLDER / "exports" / f"runs.{form}")
    assert llamascope("runs", "list", "--json") == before


def test_every_setting_is_read_and_saved_again(home):
    then, settings = read_json(home / "settings.json"), Settings.load()
    values = {name: value for name, value in then.items() if name != "version"}
    assert_holds({name: getattr(settings, name) for name in values}, values)
    settings.save()
    assert_holds(read_json(home / "settings.json"), then)


def test_the_labs_drafts_open_and_are_saved_to_the_same_files(home):
    files = sorted((home / "lab/drafts").iterdir())
    then = sorted((read_json(path)["source"] for path in files), key=lambda source: source["name"])
    drafts = storage.drafts("matvec")
    assert_holds([asdict(draft) for draft in drafts], then)
    for draft in drafts:
        storage.save_draft("matvec", draft)
    assert sorted((home / "lab/drafts").iterdir()) == files and len(files) == 2


def test_tuned_parameters_are_found_for_their_kernel_gpu_and_size(home):
    (kernel,) = (draft for draft in storage.drafts("matvec") if draft.name == "stepped")
    assert storage.tuned()[storage.tuning_key("Example GPU", kernel, {"rows": 8, "columns": 8})] == {
        "STEP": 2
    }


def test_a_kept_kernel_generates_what_it_did_and_can_be_forgotten(home, llamascope):
    text = llamascope("generate", "shape:15M", "--backend", "mine", "-n", 6, "--temperature", 0, "--json")
    assert_holds(
        json.loads(text), {"tokens": [4674, 13509, 13509, 19115, 30869, 7287], "backends": ["mine"] * 6}
    )
    llamascope("lab", "matvec", "--forget", "mine")
    assert not list((home / "lab/backends").iterdir())
