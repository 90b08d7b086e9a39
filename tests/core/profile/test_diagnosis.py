"""The diagnosis, from figures whose answer can be worked out on paper."""

import re
from dataclasses import fields, replace

import pytest

from llamascope.core.profile import wording
from llamascope.core.profile.cost_model import Cost, CostModel
from llamascope.core.profile.diagnosis import OVERHEADS, Change, Evidence, diagnose, totals_of
from llamascope.core.profile.drafting import Drafting
from llamascope.core.profile.report import Profile
from llamascope.core.profile.rows import kernel_rows
from llamascope.core.results.records import Record
from llamascope.kernels.registry import REGISTRY


def token(limit_gb_s=40, bytes_a_weight=4, **kernel_us):
    """Of 10 million weights: at f32 and 40 GB/s, a plain read of them takes 1,000 µs."""
    nbytes = round(1e7 * bytes_a_weight)
    gb_s = nbytes / sum(kernel_us.values()) / 1000
    return Evidence(kernel_us, gb_s, limit_gb_s, nbytes, 2 * 10**7, matmuls=25, chain_gflop_s=2, cores=4)


def on_gpu(evidence, **more):
    return replace(evidence, on_gpu=True, chain_gflop_s=None, **more)


def teaching(evidence, **more):
    return replace(evidence, dequantises=True, **more)


def busy(evidence, **more):
    return replace(evidence, **{"busy": True, "other_cores": 1.6, "core_share": 0.4} | more)


def deep(evidence, **more):
    return replace(evidence, **{"cache_share": 0.7, "kv_type": "f16", "tunables": ["kv_type"]} | more)


def batch(evidence, count, **more):
    """Each weight is multiplied by `count` tokens, and there is no core to spare."""
    shared = {"sequences": count, "weight_reuse": count, "matmul_flops": count * evidence.matmul_flops}
    return replace(evidence, threads=4, tunables=["n_parallel"], **shared, **more)


def drafts(evidence, speed_up, **more):
    return replace(evidence, drafting=Drafting(10, 40, 0.3, 0.45, 2.2, speed_up, 100, 700, 450, 0), **more)


Q4 = 4 / (18 / 32)
CASES = [
    (token(down=1250), "memory", "80% of the limit; try q4_0", Q4),
    (token(down=1666), "memory", "60% of the limit", Q4),
    (teaching(token(down=1250)), "memory", "try q4_0 on the cpu backend", Q4),
    (teaching(token(down=1700)), "arithmetic", "read at 59% of the limit", 1.7),
    (token(4.5, 18 / 32, down=2000), "memory", "more threads on the threads backend, or a smaller", None),
    (replace(token(4.5, 18 / 32, down=2000), threads=4), "memory", "try a smaller model", None),
    (teaching(token(down=9000, norm=1000)), "arithmetic", "scalar speed: matmuls do 2.22 GFLOP/s", 5),
    (teaching(token(down=2500), threads=4), "arithmetic", "do 2.00 GFLOP/s a thread", 2.5),
    (teaching(token(down=2500), threads=64), "arithmetic", "do 2.00 GFLOP/s a thread", 2.5),
    (token(down=9000, norm=1000), "arithmetic", "or slow loads", None),
    (teaching(token(down=1100, wait=3300), threads=2), "wake-ups", "75% of a token; try the threads", 4),
    (teaching(token(down=1100, wait=3300), threads=5), "wake-ups", "no more threads than there are cores", 4),
    (replace(token(down=1936, wait=64), threads=2, idle_share=0.5), "wake-ups", "worker waits for 50%", 2),
    (token(down=1000, attention=1000), "attention", "50% of a token", 2),
    (replace(token(down=1000, attention=3000), gb_s=36), "attention", "75% of a token", 4),
    (token(down=1000, delta_net=2000, conv=1000), "recurrence", "75% of a token", None),
    (token(down=1000, geglu=3000), "overhead", "75% of a token", None),
    (token(down=1000, sample=3000), "sampling", "75% of a token", 4),
    (teaching(token(down=1100, norm=500, rope=300, other=300)), "overhead", "50% of a token", 2),
    (token(down=1100, norm=500, rope=300, other=300), "overhead", "in a larger model", None),
    (on_gpu(teaching(token(copy_in=1000, copy_out=200, down=300))), "bus", "80% of a token; try the cuda", 5),
    (on_gpu(token(4000, launch=1800, down=200)), "launches", "90% of a token", 10),
    (on_gpu(teaching(token(4000, down=50))), "latency", "lasts 2.00 µs", 5),
    (on_gpu(token(4000, down=50)), "latency", "a larger model", None),
    (on_gpu(token(down=1053), throttling="power cap"), "memory", "95%", Q4),
    (on_gpu(token(down=1053), throttling="heat, power cap"), "memory", "95%", Q4),
    (on_gpu(token(down=2500), throttling="power cap"), "arithmetic", "40%", None),
    (on_gpu(token(down=2500), throttling="heat, power cap"), "throttled", "(heat)", None),
    (on_gpu(token(4000, launch=1800, down=200), throttling="heat"), "launches", "90%", 10),
    (on_gpu(token(down=1250), memory_share=0.99, memory_gb_s=400), "spilling", "10% of its speed", 10),
    (on_gpu(token(down=1250), memory_share=0.99, memory_gb_s=42), "memory", "80%", Q4),
    (on_gpu(token(4000, launch=1800, down=200), other_gpu_share=0.9), "busy", "had about 90%", None),
    (on_gpu(token(down=2500), other_gpu_share=0.5), "busy", "The GPU is busy", None),
    (on_gpu(token(down=1053), other_gpu_share=0.04), "memory", "95%", Q4),
    (replace(token(down=1250), on_battery=True), "battery", "and bound by memory", None),
    (token(None, down=2000), "arithmetic", "100% of a token", None),
    (busy(teaching(token(down=9000))), "busy", "used 1.60 cores, and our thread got 40% of a core", None),
    (busy(token(down=1250), threads=2, on_battery=True), "busy", "each of our threads got 40%", None),
    (busy(token(down=1250), core_share=None), "busy", "used 1.60 cores; measure again", None),
    (busy(on_gpu(token(4000, launch=1800, down=200))), "busy", "1.60 cores", None),
    (busy(on_gpu(token(down=1250))), "memory", "80%", Q4),
    (token(down=1000, draft=3000), "drafting", "75% of a token; try a smaller draft model", 4),
    (token(down=1000, ssm_scan=3000), "unplaced", "fit none of our stages: they take 75%", None),
    (replace(token(None, down=2000), external=True), "matmuls", "their limit is not known", None),
    (deep(token(down=1000, attention=3000)), "kv-cache", "70% of the bytes read", 1 / (1 - 0.75 * 15 / 32)),
    (deep(token(down=1000, attention=3000), kv_type="q8_0"), "kv-cache", "the text shorter", 4),
    (deep(token(down=1000, attention=3000), cache_share=0.4), "attention", "75% of a token", 4),
    (batch(token(down=1250), 4), "memory", "try a batch of 8 sequences", 2),
    (batch(token(down=4000), 16, roof_gflop_s=100), "batch", "80% of the arithmetic roof", None),
    (batch(token(down=4000), 16), "batch", "try 4 sequences, so that each is faster", None),
    (batch(token(down=4000), 16, roof_gflop_s=800), "arithmetic", "10% of the arithmetic roof", None),
    (drafts(token(down=1250), 0.8), "speculation", "30% of the drafted tokens are kept, and 45% would", 1.25),
    (drafts(token(down=1250), 0.8, fixed_drafts=True), "speculation", "let the draft's length adapt", None),
    (drafts(token(down=1250), 1.5), "memory", "Speculation gives 1.50× plain decoding's speed", Q4),
]


@pytest.mark.parametrize(("evidence", "cause", "words", "gain"), CASES)
def test_the_cause_and_the_most_to_gain_follow_from_the_figures(evidence, cause, words, gain):
    found = diagnose(evidence)
    assert (found.cause, found.most_gain) == (cause, gain and pytest.approx(gain))
    assert words in found.sentence and found.next_step in found.sentence
    assert ("at most" in found.sentence) == (gain is not None)


def test_the_cases_cover_every_cause():
    others = {"busy", "spilling", "throttled", "battery", "memory", "arithmetic", "latency"}
    others |= {"matmuls", "kv-cache", "batch", "speculation"}
    assert {cause for _, cause, *_ in CASES} == others | OVERHEADS.keys()


@pytest.mark.parametrize("evidence", [case[0] for case in CASES])
def test_each_figure_of_a_diagnosis_is_in_the_tables_and_the_tables_agree(evidence):
    record = Record("m", "/m", "b", "f32", 1, kernel_us=evidence.kernel_us, limit_gb_s=evidence.limit_gb_s)
    cost_model = CostModel(costs={"down": Cost(evidence.matmul_bytes, evidence.matmul_flops)})
    kernels, found = kernel_rows(record, cost_model, Cost(), (), ()), diagnose(evidence)
    profile = Profile(
        record, 1, 1, kernels, diagnosis=found, totals=totals_of(evidence), drafting=evidence.drafting
    )
    rows = {
        row[0].text: [cell.text for cell in row[1:]] for one in wording.tables(profile) for row in one.rows
    }
    quoted = re.findall(r"(?<![\w.])\d[\d.,]*\d?(?:%|×| µs| ms)?", found.finding + " " + (found.gain or ""))
    assert quoted or found.cause == "throttled"
    assert set(quoted) <= {text for texts in rows.values() for text in texts}
    assert rows["Share of a token: matmuls"] == [rows["down"][2]]
    assert rows.get("GB/s of the matmuls, of that limit", ["–"]) == [rows["down"][-1]]
    for name in {"wait", "attention", "sample", "launch"} & rows.keys():
        assert rows[f"Share of a token: {name}"] == [rows[name][2]]


@pytest.mark.parametrize("evidence", [case[0] for case in CASES])
def test_a_backend_that_is_advised_is_a_tuned_one_for_the_same_hardware(evidence):
    for name in re.findall(r"the (\S+) backend", diagnose(evidence).next_step):
        assert (REGISTRY.spec(name).on_gpu, REGISTRY.spec(name).dequantises) == (evidence.on_gpu, False)


@pytest.mark.parametrize("evidence", [case[0] for case in CASES])
def test_the_change_is_what_the_words_advise_and_fewer_bits_name_their_cost(evidence):
    found = diagnose(evidence)
    change = found.change or Change()
    assert re.findall(r"the (\S+) backend", found.next_step) == [change.backend] * bool(change.backend)
    fewer_bits = [one for one in (change.precision, change.kv_type) if one]
    assert re.findall(r"q\d_0", found.next_step) == fewer_bits
    assert ("quality" in found.sentence) == bool(fewer_bits)
    assert re.findall(r"(\d+) sequences", found.next_step) == [str(change.n_parallel)] * bool(
        change.n_parallel
    )
    if "more threads on" in found.next_step:
        assert change.threads == evidence.cores > evidence.threads
    elif re.search("fewer threads|no more threads", found.next_step):
        assert 1 <= change.threads < evidence.threads
    else:
        assert change.threads is None


@pytest.mark.parametrize(
    ("bytes_a_weight", "precision", "costs"),
    [(4, "q8_0", True), (34 / 32, "q4_0", True), (18 / 32, "q8_0", False)],
)
def test_another_precision_costs_quality_only_if_it_has_fewer_bits(bytes_a_weight, precision, costs):
    found = diagnose(replace(token(40, bytes_a_weight, down=9000), threads=4))
    assert (found.change, "quality" in found.sentence) == (Change(precision=precision), costs)


def test_another_engine_is_advised_a_file_and_a_distorting_stage_pass_is_owned_up_to():
    found = diagnose(replace(token(down=1250), external=True, stage_pass_cost=0.5))
    assert (found.next_step, found.change) == ("try a Q4_0 file of this model", None)
    assert found.finding.startswith("Bound by memory")  # That rests on the plain pass alone.
    found = diagnose(replace(token(down=1000, attention=3000), external=True, stage_pass_cost=0.5))
    assert found.finding.startswith("In a separate pass that was 50% slower") and found.most_gain is None


def test_nothing_is_said_of_nothing_and_no_backend_is_named_in_the_evidence():
    assert diagnose(Evidence({})) is None
    assert not [field for field in fields(Evidence) if "backend" in field.name or "setup" in field.name]
