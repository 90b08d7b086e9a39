"""The histories and their views, fed with events whose figures are known."""

from dataclasses import replace

import numpy as np
import pytest

from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.protocols import TokenChunk
from llamascope.core.bench.live_log import LiveLog
from llamascope.core.engine import events
from llamascope.core.profile.telemetry import Reading
from llamascope.core.results.records import Record
from llamascope.core.system import figures
from llamascope.core.system.environment import Gpu
from llamascope.gui.charts import scales
from llamascope.gui.live.history import History
from llamascope.gui.live.tiles import Tiles
from llamascope.gui.live.utilisation_chart import UtilisationChart
from support.load import two_cores

RECORD = Record("m", "/m", "cpu", "f32", 1, limit_gb_s=10)
SWITCHED = events.Switched(BackendOptions("cpu"), RECORD, False)


def tokens(texts, at_s=100.0, each_ms=10, provisional=False, first_token_ns=None):
    count = len(texts)
    elapsed_ns = np.full(count, each_ms * 10**6)
    chunk = TokenChunk(np.arange(count, dtype=np.int32), np.full(count, 0.25, np.float32), elapsed_ns, {})
    return events.Tokens(chunk, texts, 0, at_s, count * 4 * 10**7, provisional, first_token_ns)


def hearing(listener, *heard):
    for event in heard:
        listener.hear(event)
    return listener


def test_the_tiles_leave_out_provisional_tokens(qapp):
    counted = tokens("abcd", first_token_ns=38_000_000)
    history = hearing(History(), SWITCHED, counted, tokens("ef", 101, 500, True, 9 * 10**9))
    tiles = Tiles(history)
    shown = [tile.text() for tile in (tiles.speed, tiles.first_token, tiles.bandwidth, tiles.share)]
    assert shown == ["100", "38.0 ms", "4.00 GB/s", "40%"]
    assert "No figure counts the tokens" in tiles.sentence.text()
    assert history.results()[0].n_gen == 4


def test_the_clock_stands_while_no_tokens_count_and_history_is_bounded():
    history = hearing(History(), SWITCHED, tokens("abcd", 100), tokens("e", 130, provisional=True))
    hearing(history, Reading(140, 50), tokens("fg", 160))
    assert history.now_s == pytest.approx(0.06) and not history.readings
    hearing(history, *(tokens("a", 161 + second, 1000) for second in range(4000)))
    assert len(history.points) == 3000 and history.results()[0].n_gen == 4006


def test_the_sentence_is_the_diagnosis_of_the_run(qapp):
    made = tokens("abcd", each_ms=5)
    timed = replace(made, chunk=replace(made.chunk, kernel_ns={"down": 19_000_000}))
    assert "not timed" in Tiles(hearing(History(), SWITCHED, made)).sentence.text()
    assert "memory: it reads at 80%" in Tiles(hearing(History(), SWITCHED, timed)).sentence.text()


def beside(cores, count):
    return [Reading(100, 50, load=two_cores(cores))] * count


def test_live_follows_other_programs_as_they_come_and_go(qapp):
    made = tokens("abcd", each_ms=5)
    timed = replace(made, chunk=replace(made.chunk, kernel_ns={"down": 19_000_000}))
    history, sentences = hearing(History(), SWITCHED, timed), []
    for cores, count in ((0, 10), (1.6, 50), (0, 5)):
        sentences.append(Tiles(hearing(history, *beside(cores, count))).sentence.text())
    assert sentences[0].startswith("Bound by memory")
    assert "used 1.60 cores, and our thread got 40% of a core" in sentences[1]
    assert "earlier tokens" in sentences[2]
    assert history.run.recorder.profile().diagnosis.cause == "busy"


def test_the_utilisation_legend_gives_the_load_that_the_sentence_quotes(qtbot):
    history = hearing(History(), SWITCHED, tokens("a"), *beside(1, 1), *beside(1.5, 1))
    qtbot.addWidget(chart := UtilisationChart(history))
    chart.refresh()
    assert [key.text for key in chart.legend.keys] == ["our CPU 50%", "other programs 1.25 cores"]


def test_a_stored_story_has_the_load_beside_its_own_tokens_however_short_it_was():
    ended, log = events.StateChanged("ended"), LiveLog()
    (short,) = hearing(log, SWITCHED, *beside(2, 1), tokens("a"), ended).finish()
    loading = tokens("b", provisional=True), *beside(2, 9)
    (long,) = hearing(log, *beside(2, 9), *beside(0.5, 1), tokens("a"), *beside(0.5, 3), *loading).finish()
    assert (short.busy, short.other_load, long.busy, long.other_load) == (True, 2, False, pytest.approx(0.5))


def test_an_edited_lab_kernel_is_not_averaged_with_its_predecessor():
    first, edited = (replace(SWITCHED, record=replace(RECORD, revision=name)) for name in ("aa", "bb"))
    heard = first, tokens("ab", each_ms=10), edited, tokens("cd", 101, each_ms=2)
    history = hearing(History(), *heard)
    assert [run.result().avg_ts for run in history.runs()] == [100, 500]
    assert [record.avg_ts for record in history.results()] == [500]
    assert [(one.revision, one.avg_ts) for one in hearing(LiveLog(), *heard).finish()] == [
        ("aa", 100),
        ("bb", 500),
    ]


def test_a_finished_log_gives_each_setup_in_order_with_its_samples_and_starts_afresh():
    other = replace(SWITCHED, record=replace(RECORD, backend="numpy"))
    slow, fast = tokens("ab", each_ms=10), replace(tokens("ef", each_ms=2), serial=4)
    log = hearing(LiveLog(), SWITCHED, slow, other, replace(tokens("cd"), serial=2), SWITCHED, fast)
    stored = [(one.backend, one.method, one.n_gen, one.samples_ts, one.seconds) for one in log.finish()]
    assert stored == [("cpu", "live", 4, [100, 500], 0.024), ("numpy", "live", 2, [100], 0.02)]
    assert [(one.backend, one.n_gen) for one in hearing(log, tokens("g")).finish()] == [("cpu", 1)]


def test_a_token_is_found_in_the_run_that_counted_it():
    other = replace(SWITCHED, record=replace(RECORD, backend="numpy"))
    first, loading, second, third = (
        replace(tokens("abc", provisional=serial == 3), serial=serial) for serial in (0, 3, 6, 9)
    )
    history = hearing(History(), SWITCHED, first, loading, other, second, SWITCHED, third)
    found = [
        (one := history.find(serial)) and (one[0].record.backend, one[1]) for serial in (2, 3, 7, 10, 12)
    ]
    assert found == [("cpu", 2), None, ("numpy", 1), ("cpu", 4), None]


def test_a_setup_long_out_of_use_keeps_its_totals_and_only_its_last_tokens():
    history = hearing(History(), SWITCHED, tokens("a" * 3000, each_ms=30), tokens("b" * 1024, 200))
    recorder, medians_us = history.run.recorder, []
    for threads in range(2, 18):
        medians_us.append(recorder.profile().p50_us)
        history.hear(replace(SWITCHED, record=replace(RECORD, n_threads=threads)))
    assert medians_us == [30_000] * 16
    assert (recorder.profile().p50_us, recorder.profile().n_tokens) == (10_000, 4024)


def test_what_nvml_refuses_is_a_gap_with_a_reason(qtbot):
    gpu = Gpu("A GPU", "0", (8, 6), 28, 12 * 10**9, "12.4")
    refusals = dict.fromkeys(("utilisation", "power"), "NVML answers: Not Supported")
    history = hearing(
        History(), SWITCHED, tokens("a"), Reading(100.1, 20, gpu, 75, 3 * 10**9, None, None, refusals)
    )
    qtbot.addWidget(chart := UtilisationChart(history))
    chart.refresh()
    assert [key.text for key in chart.legend.keys] == ["our CPU 20%", "GPU 75%", "memory 3.0 of 12 GB"]
    assert all(words in chart.note.text() for words in ("own time stamps", "No GPU power", "Not Supported"))
    assert [row.metric for row in chart.rows()] == ["cpu_utilisation", "gpu_busy_time", "gpu_memory"]


@pytest.mark.parametrize(("low", "high"), [(5, 5), (0.02, 0.03), (90, 110), (1, 13), (2, 25_000), (41, 590)])
def test_an_axis_holds_its_values_and_has_ticks(low, high):
    for scale in (scales.fitting([low, high], "tok/s"), scales.logarithmic(low, high)):
        assert scale.low < scale.place(low) <= scale.place(high) < scale.high
        assert 1 <= len(scale.ticks) <= 8
    assert scales.fitting([low, high], "").log == (high > 12 * low)


def test_figures_are_rounded_into_the_next_unit():
    assert [figures.duration(us) for us in (0.5, 999.7, 2.5e6, None)] == [
        "0.500 µs",
        "1.00 ms",
        "2.50 s",
        "–",
    ]
    assert [figures.number(value) for value in (25000.4, 99.96, 0)] == ["25,000", "100", "0"]


def test_a_raised_limit_reaches_the_tiles_and_outlasts_clearing(qtbot):
    history = hearing(History(), SWITCHED, events.LimitRaised(replace(RECORD, limit_gb_s=16)))
    qtbot.addWidget(tiles := Tiles(history))
    for _ in range(2):
        hearing(history, tokens(["a", "b"]))  # at 4 GB/s
        tiles.refresh(reading_pace=False)
        assert tiles.share.text() == "25%"
        history.clear()


def test_a_raised_limit_is_the_one_that_is_stored():
    raised = events.LimitRaised(replace(RECORD, limit_gb_s=16))
    (record,) = hearing(LiveLog(), SWITCHED, tokens(["a"]), raised, tokens(["b"])).finish()
    assert (record.n_gen, record.limit_gb_s) == (2, 16)
