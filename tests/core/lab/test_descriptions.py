"""What the lab reads without running anything: `lab:` comments, studies, sizes and its own notes."""

import codecs
from dataclasses import replace

import pytest

from llamascope.core.lab import storage
from llamascope.core.lab.launch_spec import DoesNotApply, Launch, LaunchSpec, LaunchSpecError, efficiency
from llamascope.core.lab.rows import LabResult, crossover, with_speedups
from llamascope.core.lab.sources import Source, read_source
from llamascope.core.lab.studies import BUILT_IN, open_study
from llamascope.core.lab.study_state import StudyState
from llamascope.core.system import paths
from llamascope.core.system.errors import UserError
from support.lab import lab_run

LAUNCH_SPEC = LaunchSpec("""
// lab: define WIDTH = 4 if columns % 4 == 0 else 1
// lab: define THREADS = clamp(pow2(columns / WIDTH), 32, 256)
// lab: tune THREADS = 64, 128
// lab: tune DEPTH = 2, 1
// lab: require = rows > 1
// lab: kernel = first
// lab: grid = ceil(rows / DEPTH), 3
// lab: kernel = second
// lab: block = THREADS
""")


def test_a_launch_spec_is_worked_out_for_a_size():
    plan = LAUNCH_SPEC.plan({"rows": 9, "columns": 288})
    assert plan.defines == {"WIDTH": 4, "THREADS": 128, "DEPTH": 2}
    assert plan.launches == [Launch("first", (5, 3)), Launch("second", (), (128,))]
    assert LAUNCH_SPEC.plan({"rows": 9, "columns": 7}, {"DEPTH": 1}).launches[0].grid == (9, 3)
    assert len(list(LAUNCH_SPEC.candidates())) == 4
    with pytest.raises(DoesNotApply, match="rows > 1"):
        LAUNCH_SPEC.plan({"rows": 1, "columns": 7})


def test_compiled_code_is_launched_as_it_was_built_and_only_at_sizes_that_it_fits():
    frozen = LaunchSpec(LAUNCH_SPEC.frozen(LAUNCH_SPEC.plan({"rows": 9, "columns": 288})))
    assert frozen.plan({"rows": 20, "columns": 4096}).launches[1].block == (128,)
    with pytest.raises(DoesNotApply, match="WIDTH"):
        frozen.plan({"rows": 20, "columns": 4097})


@pytest.mark.parametrize(
    ("comment", "cause"),
    [
        ("gird = 1", "WORD is one of"),
        ("define = 1", "define NAME"),
        ("grid = row", "names here are rows"),
        ("grid = rows / 4", "2.25"),
        ("grid = 0", "from 1"),
        ("shared = 16,384", "takes one number"),
        ("define TILE = 1,5", "takes one number"),
        ("grid = rows // 0", "zero"),
        ("grid = rows.real", "only arithmetic"),
        ("grid = open('x')", "only arithmetic"),
        ("grid = 9 ** 9 ** 9", "only arithmetic"),
    ],
)
def test_a_bad_comment_is_refused_at_its_line(comment, cause):
    with pytest.raises(LaunchSpecError, match=cause) as refusal:
        LaunchSpec(f"int x;\n// lab: {comment}\n").plan({"rows": 9})
    assert refusal.value.line == 2


@pytest.mark.parametrize(
    ("pattern", "share"),
    [((4, 4), 1), ((16, 16), 1), ((4, 4096), 1 / 8), ((4, 8), 1 / 2), ((4, 0, 1), 1 / 8)],
)
def test_efficiency_is_bytes_used_over_bytes_fetched(pattern, share):
    assert efficiency(*pattern) == share


def test_a_kernel_saved_on_windows_is_the_same_kernel_and_brings_its_headers(tmp_path):
    (tmp_path / "a.cuh").write_text('#include "b.cuh"\n')
    (tmp_path / "b.cuh").write_text('#include "a.cuh"\n')
    text = '// Café. \n// lab: block = 64\n#include "a.cuh"\n'
    for encoding, mark in (("utf-8", codecs.BOM_UTF8), ("utf-16-le", codecs.BOM_UTF16_LE), ("cp1252", b"")):
        (tmp_path / "My Kernel.CU").write_bytes(mark + text.replace("\n", "\r\n").encode(encoding))
        source = read_source(tmp_path / "My Kernel.CU")
        assert (source.name, source.text, source.summary) == ("My Kernel", text, "Café.")
        assert [name for name, _ in source.headers] == ["a.cuh", "b.cuh"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_variant_says_its_idea_and_can_be_planned_on_a_small_gpu_and_a_large(name):
    study = open_study(name)
    assert set(study.peers) <= {source.name for source in study.every_variant}
    for source in study.every_variant:
        assert source.summary
        for size in study.sizes("") if source.kind == "cu" and source.name != "shared-x" else ():
            for multiprocessors, shared in ((22, 64 << 10), (132, 227 << 10)):
                plan = source.launch_spec.plan(
                    {**size, "multiprocessors": multiprocessors, "shared_limit": shared}
                )
                assert all(launch.shared <= shared for launch in plan.launches)


def test_a_size_is_given_by_place_or_by_name():
    spmv = open_study("spmv")
    assert spmv.size("100×50") == {"rows": 100, "columns": 50, "vectors": 1, "density": 0.05}
    assert spmv.size("vectors=8, density=1e-3") == {**spmv.sizes("")[0], "vectors": 8, "density": 0.001}
    assert open_study("layernorm").size("4x4x0")["rms"] == 0
    for wrong in ("0x4", "-1", "1x1x1x1x1", "rows=1.5", "depth=3", "density=nan", "", "rows=3000000000"):
        with pytest.raises(UserError, match="is not a size of spmv"):
            spmv.size(wrong)


@pytest.mark.parametrize(
    "text", ["4,096", "8,192", "128,000", "4,096x4,096", "64x8,192", "64,4,096", "9x9x1,5"]
)
def test_a_comma_inside_a_number_never_splits_a_size(text):
    with pytest.raises(UserError, match="could be part of a number"):
        open_study("spmv").size(text)


@pytest.mark.parametrize(("rows", "columns"), [(64, 64), (64, 128), (256, 256), (4096, 4096), (1024, 512)])
def test_commas_may_stand_between_dimensions(rows, columns):
    assert open_study("matvec").size(f"{rows},{columns}") == {"rows": rows, "columns": columns}


def test_speed_ups_are_against_the_first_peer_that_ran_and_a_crossover_must_last():
    times = {"a": (1, 4, 9), "b": (5, 4, 1), "c": (1, 4, 9), "d": (5, 4, 1), "e": (5, None, 1)}
    names = "ours", "library", "dense"
    rows = [
        LabResult(name, size, us)
        for size, three in times.items()
        for name, us in zip(names, three, strict=True)
    ]
    found = {
        (row.variant, row.size): (row.speedup, row.peer) for row in with_speedups(rows, ["gone", "library"])
    }
    assert found["ours", "a"] == (4, "library")
    assert (found["library", "e"], found["dense", "e"]) == ((None, None), (5, "ours"))
    assert crossover([*rows, LabResult("fp8", "e", 0.5, format="fp8")], "dense") == ("d", "dense")


def test_an_edit_becomes_a_draft_that_is_there_next_time_and_needs_a_new_run():
    study_state = StudyState(study := open_study("matvec"))
    draft = study_state.edit(study.variant("float4"), "one")
    study_state.begin(lab_run([draft], [LabResult(draft.name, "4×4", 1.0, True)]))
    assert study_state.verdict(draft) is True and study_state.verdict(study_state.edit(draft, "two")) is None
    study_state.edit(study.variant("float4"), "three")
    study_state.save()
    (paths.home() / "lab" / "drafts" / "damaged.json").write_text("{")
    assert {name: one.text for name, one in StudyState(study).drafts.items()} == {
        "my-float4": "two",
        "my-float4-2": "three",
    }
    assert not StudyState(open_study("sgemm")).drafts


def test_only_a_kernel_that_passed_everywhere_is_kept_under_a_name_that_is_free():
    source, passed = Source("k", "py", "…"), LabResult("k", "a", 1.0, True)
    for name, rows, cause in (
        ("mine", [], "has not passed"),
        ("mine", [passed, LabResult("k", "b", correct=False)], "has not passed"),
        ("mine", [LabResult("other", "a", 1.0, True)], "has not passed"),
        ("cuda", [passed], "is taken"),
        ("../up", [passed], "will not do"),
        ("a,b", [passed], "will not do"),
    ):
        with pytest.raises(UserError, match=cause):
            storage.keep_backend(source, name, rows, ["cuda"])
    storage.keep_backend(source, "größe", [passed], ["cuda"])
    assert storage.backends() == [replace(source, name="größe")]


def test_a_winner_is_remembered_for_its_gpu_its_source_and_its_size():
    source, size = Source("k", "cu", "…"), {"rows": 4.0}
    tried = [
        LabResult("k", "4", us, parameters={"T": t}, dimensions=size, hardware="A")
        for t, us in ((1, 9), (2, 3), (4, None))
    ]
    storage.remember_winners(source, tried)
    assert storage.tuned() == {storage.tuning_key("A", source, size): {"T": 2}}
    others = ("B", source, size), ("A", replace(source, text="."), size), ("A", source, {"rows": 5.0})
    assert not storage.tuned().keys() & {storage.tuning_key(*other) for other in others}
