"""Recording tokens whose times are known, and the profile, document and trace that come of them."""

import json
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from llamascope.core.backend.inspection import Inspection
from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.protocols import TokenChunk
from llamascope.core.backend.spec import Roof
from llamascope.core.backend.traces import Span, Stamps
from llamascope.core.model.config import Attention
from llamascope.core.profile import gpu_tables, wording
from llamascope.core.profile.cost_model import Cost, CostModel
from llamascope.core.profile.measuring import ProfilePlan, device_of
from llamascope.core.profile.perfetto import save_trace
from llamascope.core.profile.recorder import Recorder
from llamascope.core.profile.report import VERSION, Profile
from llamascope.core.profile.rows import thread_rows
from llamascope.core.profile.telemetry import Reading
from llamascope.core.profile.threads import CpuTime, ThreadMeter
from llamascope.core.results.records import Record
from llamascope.core.system.environment import Gpu
from llamascope.core.system.errors import UserError

RECORD = Record("<b>m", "/m", "threads", "f32", 2, limit_gb_s=10)
COST_MODEL = CostModel(
    matmul_count=5, costs={"down": Cost(4000, 2000)}, position_costs={Attention(1, 1, 4): Cost(10, 20)}
)
SLOTS = [("cpu-0", "down", 0), ("cpu-0", "wait", 0), ("cpu-0", "attention", 0), ("cpu-1", "down", 0)]


def chunk(*elapsed_ns, began_ns=10**9):
    """The leader multiplies for half of each token, waits for a tenth, and attends for three tenths."""
    elapsed = np.array(elapsed_ns)
    ends = began_ns + elapsed.cumsum()
    tenths = np.array([(0, 5), (5, 6), (6, 9), (0, 6)])
    times = (ends - elapsed)[:, None, None] + tenths * elapsed[:, None, None] // 10
    spent = {
        name: int(elapsed.sum()) * part // 10 for name, part in (("down", 5), ("wait", 1), ("attention", 3))
    }
    stamps = Stamps(ends, (), SLOTS, times, {"launch graph": (1, 300)})
    return TokenChunk(np.zeros(len(ends), np.int32), np.ones(len(ends), np.float32), elapsed, spent, stamps)


def recorded(*chunks, cost_model=COST_MODEL, budget_bytes=1 << 30):
    recorder = Recorder(RECORD, cost_model)
    recorder.traces.budget_bytes = budget_bytes
    recorder.meter_with(ThreadMeter({"cpu-0": 0, "cpu-1": 0}))
    for one in chunks:
        first = recorder.tally.tokens
        recorder.add(
            one, first, [f"t{first + index}" for index in range(len(one.tokens))], 4000 * len(one.tokens)
        )
    return recorder


def test_the_tables_are_those_of_a_mean_token():
    profile = recorded(chunk(1000, 3000), chunk(2000)).profile()
    down, attention, *rest = profile.kernels
    assert (down.name, down.calls, down.us, round(down.share, 9), down.bytes) == ("down", 1, 1, 0.5, 4000)
    assert (down.gb_s, down.gflop_s, down.limit_share) == (4, 2, 0.4)
    assert (attention.bytes, attention.flops) == (20, 40)  # over 1, 2 and 3 positions
    assert {(row.name, row.calls, row.gb_s) for row in rest} == {("wait", None, None), ("other", None, None)}
    assert (profile.token_us, profile.named_share) == (2, pytest.approx(0.9))
    assert [row.waiting_us for row in profile.threads] == pytest.approx([0.4, 0.8])
    assert [(row.calls, row.us) for row in profile.calls] == [pytest.approx((2 / 3, 0.2))]


def test_a_thread_that_never_got_a_core_counts_as_idle():
    alone = chunk(1000, 3000)
    assert recorded(alone).evidence().idle_share == pytest.approx(1 - (0.8 + 0.6) / 2)
    alone.stamps.times_ns[:, 3] -= 10**6  # left from an earlier turn of the ring
    assert recorded(alone).evidence().idle_share == pytest.approx(1 - 0.8 / 2)


def test_the_waiting_in_the_headline_is_the_mean_of_the_threads_table_and_fits_in_a_token():
    late = chunk(*[1000] * 50)
    late.stamps.times_ns[:45, 3] -= 10**6  # The second thread came for the last five tokens only.
    recorder = recorded(late)
    recorder.pass_over(chunk(10**6))
    profile = recorder.profile(most_spans=10)
    assert [row[4].text for row in wording.threads(profile).rows] == ["20%", "94%"]
    assert "mean worker waits for 57% of a token" in profile.diagnosis.sentence
    assert "57%" in wording.totals(profile).markdown()


def test_a_thread_that_also_read_a_prompt_is_not_charged_more_than_the_token():
    (row,) = thread_rows({"main": CpuTime(3, 1)}, 100, 10**9, {}, 10_000)
    assert (row.user_us, row.system_us, row.waiting_us) == (7500, 2500, 0)


def reopened(recorder):
    return Profile.from_document(json.loads(json.dumps(recorder.profile().document())))


@pytest.mark.parametrize(("tick_ns", "coarse"), [(None, False), (32, False), (1024, True)])
def test_a_clock_as_coarse_as_the_stages_is_kept_and_owned_up_to(tick_ns, coarse):
    cost_model = replace(COST_MODEL, on_gpu=True, inspection=Inspection(timer_tick_ns=tick_ns))
    profile = reopened(recorded(chunk(4000), cost_model=cost_model))
    assert profile.timer_tick_ns == tick_ns
    assert ("steps every 1.02 µs" in wording.kernels(profile).note) == coarse


def test_a_profile_is_repeated_on_the_gpu_that_made_it():
    gpus = [Gpu(name, "0", (8, 9), 24, 1000, "12.9") for name in ("small", "large", "large")]
    profile = reopened(
        recorded(chunk(1000), cost_model=replace(COST_MODEL, on_gpu=True, setup=BackendOptions(device=2)))
    )
    assert ProfilePlan.repeating(profile.record, device_of(profile, gpus)).setup.device == 2
    only_named = replace(profile, device=None, record=replace(RECORD, gpu_info="large"))
    assert device_of(only_named, gpus) == 1


def test_percentiles_cover_every_token_and_not_only_those_listed():
    profile = recorded(chunk(*range(1000, 102_000, 1000))).profile(shown=10)
    assert (profile.p50_us, profile.p95_us, profile.p99_us) == (51, 96, 100)
    assert (profile.first_token, profile.latencies_us[0], len(profile.timelines)) == (91, 92, 10)


def test_a_lane_that_had_no_part_in_a_step_shows_nothing_of_an_earlier_token():
    stale = chunk(1000, 1000)
    stale.stamps.times_ns[1, 3] = stale.stamps.times_ns[0, 3]
    assert [span.lane for span in stale.stamps.spans(1, 1000)] == ["cpu-0"] * 3
    assert Span("cpu-1", "down", 0, 0, 600) in stale.stamps.spans(0, 1000)


def test_within_its_budget_the_traces_keeps_the_latest_tokens_and_samples_of_the_rest():
    chunks = (chunk(*[10**7 + 10 * (10 * index + k) for k in range(10)]) for index in range(300))
    traces = recorded(*chunks, budget_bytes=100_000).traces
    found = [traces.nearest(token) for token in range(3000)]
    assert all(one.elapsed_ns == 10**7 + 10 * one.token and one.text == f"t{one.token}" for one in found)
    assert [one.token for one in found[-200:]] == list(range(2800, 3000))
    kept = {one.token for one in found}
    assert len(kept) < 500 and min(kept) < 2400


def test_when_weights_cross_the_bus_each_kernel_stands_beside_the_limit_of_its_own_memory():
    costs = {**COST_MODEL.costs, "copy_in": Cost(4100)}
    shipped = replace(chunk(2000), kernel_ns={"copy_in": 820, "down": 100, "attention": 100})
    recorder = recorded(
        shipped, cost_model=replace(COST_MODEL, costs=costs, on_gpu=True, offloads_matmul=True)
    )
    recorder.roofs = [Roof("GPU memory", "memory", 400)]
    shares = {row.name: row.limit_share for row in recorder.profile().kernels}
    assert shares == {
        "copy_in": pytest.approx(0.5),
        "down": pytest.approx(0.1),
        "attention": None,
        "other": None,
    }


def test_utilisation_that_nvml_refused_is_a_gap_with_its_reason():
    recorder = recorded(chunk(1000), cost_model=replace(COST_MODEL, on_gpu=True))
    gpu = Gpu("RTX", "0", (8, 9), 24, 1000, "12.9")
    recorder.readings.append(Reading(0, 0, gpu, 55, 250, refusals={"utilisation": "No"}, gpm_refusal="Old"))
    sheet = gpu_tables.utilisation(recorder.profile())
    assert [row[1].text for row in sheet.rows] == ["–", "40%", "–", "25%"]
    assert "No utilisation. No." in sheet.note and "Old." in sheet.note

    recorder.readings.extend(Reading(0, 0, gpu, gpu_others_percent=one) for one in (None, 60, None, 80))
    assert recorder.profile().diagnosis.finding == "The GPU is busy: other programs had about 70% of its time"


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not name threads by their ids")
def test_a_thread_is_charged_for_its_own_work_and_keeps_that_after_it_ends():
    metered, worked, over = (threading.Event() for _ in range(3))

    def work():
        metered.wait()
        while time.thread_time() < 0.2:
            sum(range(10_000))
        worked.set()
        over.wait()

    (thread := threading.Thread(target=work)).start()
    meter = ThreadMeter({"worker": thread.native_id, "main": threading.get_native_id()})
    metered.set()
    worked.wait()
    meter.stop()
    over.set()
    thread.join()
    worker, main = meter.read().values()
    assert worker.user_s + worker.system_s == pytest.approx(0.2, abs=0.08) and main.user_s < 0.08


def test_a_document_survives_json_and_keeps_the_slowest_timeline_when_it_is_thinned():
    profile = recorded(chunk(9000, *range(1000, 2000, 10))).profile()
    reread = Profile.from_document(json.loads(json.dumps(profile.document())))
    assert (reread.kernels, reread.timelines, reread.diagnosis) == (
        profile.kernels,
        profile.timelines,
        profile.diagnosis,
    )
    assert [one["token"] for one in profile.document(most_spans=16)["timelines"]] == [0, 51, 99, 100]


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_kept_sample_of_each_version_opens(version):
    sample = Path(__file__).with_name(f"profile-v{version}.json")
    profile = Profile.from_document(json.loads(sample.read_text()))
    assert profile.timelines and profile.diagnosis
    assert all(table.rows for table in wording.tables(profile))


@pytest.mark.parametrize(
    ("change", "words"),
    [({"version": VERSION + 1}, "Update"), ({"kernels": 3}, "damaged"), ({"token_us": 0}, "damaged")],
)
def test_a_newer_or_damaged_document_is_refused_in_words(change, words):
    with pytest.raises(UserError, match=words):
        Profile.from_document(recorded(chunk(1000)).profile().document() | change)


def test_the_trace_has_a_named_track_a_lane_and_times_in_microseconds(tmp_path):
    save_trace(recorded(chunk(1000, 3000)).profile(), tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = {(tracks[one["tid"]], one["name"], one["ts"], one["dur"]) for one in events if one["ph"] == "X"}
    assert len(slices) == 10
    assert {("tokens", "token 1", 1, 3), ("cpu-0", "wait", 2.5, 0.3), ("cpu-1", "down", 1, 1.8)} < slices


def test_a_snapshot_is_untouched_by_the_tokens_that_follow():
    recorder = recorded(chunk(1000, 3000))
    before, snapshot = recorder.profile().document(), recorder.snapshot()
    recorder.add(chunk(9000, began_ns=2 * 10**9), 2, ["late"], 4000)
    assert snapshot.profile().document() == before != recorder.profile().document()
