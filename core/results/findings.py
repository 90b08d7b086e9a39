"""What a set of results shows, in sentences. One speed is called faster only if `difference` says so."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from ..backend.traces import MAIN
from ..system import figures
from .difference import Difference, difference, differences
from .exports import Result
from .records import Record
from .selection import by_test, kind_of_test
from .store import Run
from .thread_use import WITHOUT_THREADS, Scaling, scalings, thread_times

_BASELINE = "cpu-naive"
_MOST_NAMED = 3  # models or backends, in one kind of sentence
_LEAST_WALL_S = 0.2  # CPU time is counted in steps of about 10 ms, so a shorter run's shares mean little


def _speed(record: Record) -> float:
    return record.avg_ts or 0


def _size(record: Record) -> int:
    return record.model_n_params or 0


def _tok_s(record: Record) -> str:
    return f"{figures.number(record.avg_ts)} tok/s"


def _times(ratio: float) -> str:
    return f"{ratio:.1f} times" if 1.95 <= ratio < 9.95 else f"{figures.number(ratio)} times"


def _setup(record: Record) -> str:
    """`threads ×4` in words."""
    if record.n_threads < 2:
        return record.variant + " (1 thread)" * (record.backend in WITHOUT_THREADS)
    return f"{record.variant.replace(f' ×{record.n_threads}', '', 1)} ({record.n_threads} threads)"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _against(found: Difference, other: str) -> str:
    """How the second result stands to the first, which is called `other`. It follows "is"."""
    match found.verdict:
        case "faster":
            return f"{_times(found.ratio)} as fast as {other}"
        case "slower":
            return f"{_times(1 / found.ratio)} slower than {other}"
        case "within noise":
            return f"within noise of {other}"
    return f"measured too few times to compare with {other}"


def _traits(record: Record) -> dict[str, Hashable]:
    return {
        "model": record.model_filename,
        "setup": (record.variant, *record.all_settings.items()),
        "precision": record.precision,
        "test": by_test(Result(record)),
        "depth": record.n_depth,
        "machine": record.cpu_info,  # A result on the CPU does not name the GPU.
    }


def _differing_in(records: Iterable[Record], *varied: str) -> list[list[Record]]:
    """Groups of two or more that are alike in every other trait, the most telling first.

    That is generation before prompts, an empty cache, the largest model, and then the fastest.
    """
    groups = defaultdict[Hashable, dict[Hashable, Record]](dict)
    for record in records:
        traits = _traits(record)
        own = tuple(traits.pop(name) for name in varied)
        groups[tuple(traits.values())][own] = record

    def rank(group: list[Record]) -> tuple[object, ...]:
        generates, depth = any(one.generates for one in group), min(one.n_depth for one in group)
        return generates, -depth, max(map(_size, group)), max(map(_speed, group))

    return sorted(([*group.values()] for group in groups.values() if len(group) > 1), key=rank, reverse=True)


def _on(record: Record) -> str:
    return record.model if record.generates else f"{record.model}'s {kind_of_test(record)}"


def _fastest(records: Sequence[Record]) -> Iterator[str]:
    for group in _differing_in(records, "setup")[:1]:
        best, *others = sorted(group, key=_speed, reverse=True)
        second, base = others[0], next((one for one in others if one.backend == _BASELINE), others[-1])
        lead = difference(second, best)
        claim = "is the fastest" if lead.verdict == "faster" else "has the highest mean"
        gain = _against(difference(base, best), f"{_setup(base)}, at {_tok_s(base)}")
        sentence = f"On {_on(best)}, {_setup(best)} {claim}, at {_tok_s(best)}. That is {gain}."
        if lead.verdict != "faster" and second is not base:
            sentence += f" It is {_against(lead, _setup(second))}, at {_tok_s(second)}."
        yield sentence


def _sizes(records: Sequence[Record]) -> Iterator[str]:
    groups = _differing_in(filter(_size, records), "model")
    for group in [one for one in groups if len({record.model_key for record in one}) > 1][:1]:
        small, large = min(group, key=_size), max(group, key=_size)
        yield (
            f"{large.model} has {_times(_size(large) / _size(small))} the parameters of {small.model}. With "
            f"{_setup(large)}, its {kind_of_test(large)} is "
            f"{_against(difference(small, large), 'that of the smaller model')}: "
            f"{figures.number(large.avg_ts)} against {_tok_s(small)}."
        )


def _gains(shown: Sequence[Scaling]) -> str:
    """The speed-up on each model. Those that prove nothing are named together."""
    proven, doubtful = list[str](), defaultdict[str, list[str]](list)
    for one in shown:
        model, found = one.result.record.model, difference(one.baseline, one.result.record)
        if found.verdict in ("faster", "slower"):
            proven.append(f"{one.speed_up:.2f}× on {model}, an efficiency of {one.efficiency:.0%}")
        else:
            doubtful["within noise of 1×" if found.interval else "measured too few times"].append(model)
    return "; ".join([*proven, *(f"{doubt} on {_listed(models)}" for doubt, models in doubtful.items())])


def _threads(records: Sequence[Record]) -> Iterator[str]:
    scaled = {id(one.result.record): one for one in scalings([Result(record) for record in records])}
    by_backend = defaultdict[str, list[Record]](list)
    for one in scaled.values():
        by_backend[one.result.record.backend].append(one.result.record)
    for backend, own in list(by_backend.items())[:_MOST_NAMED]:
        most = max(own, key=lambda one: (one.generates, -one.n_depth, one.n_threads))
        group = next((one for one in _differing_in(own, "model") if most in one), [most])
        shown = [scaled[id(one)] for one in sorted(group, key=_size)]
        shown = shown if len(shown) <= _MOST_NAMED else [shown[0], shown[-1]]
        baselines = _listed([*dict.fromkeys(one.baseline.backend for one in shown)])
        start = "1 thread" if baselines == backend else f"{baselines}'s 1 thread"
        what = backend if most.generates else f"{backend} on prompts"
        yield (
            f"From {start} to {most.n_threads}, where the ideal is {most.n_threads}×, the speed-up of {what} "
            f"is {_gains(shown)}."
        )


def _thread_time(records: Sequence[Record]) -> Iterator[str]:
    pooled = (one for one in records if one.n_threads > 1 and (one.thread_wall_s or 0) >= _LEAST_WALL_S)
    ranked = sorted(pooled, key=lambda one: (one.generates, one.n_threads, _size(one)))
    for record in list({one.backend: one for one in ranked}.values())[:_MOST_NAMED]:
        if workers := [one for one in thread_times(record) if one.thread != MAIN]:
            user = sum(one.user_share for one in workers) / len(workers)
            system = sum(one.system_share for one in workers) / len(workers)
            yield (
                f"On {_on(record)}, each of the {len(workers)} workers of {record.backend} spent on average "
                f"{user:.0%} of the run in user code, {system:.0%} in the operating system and "
                f"{max(0, 1 - user - system):.0%} off its core."
            )


def _precisions(records: Sequence[Record]) -> Iterator[str]:
    for group in _differing_in(records, "precision")[:1]:
        base, *others = sorted(group, key=lambda one: one.model_size or 0, reverse=True)
        gains = [f"{one.precision} is {_against(difference(base, one), base.precision)}" for one in others]
        yield f"On {_on(base)} with {_setup(base)}, {_listed(gains)} ({_tok_s(base)})."


def _depths(records: Sequence[Record]) -> Iterator[str]:
    for group in _differing_in(records, "depth")[:1]:
        first, *_, last = sorted(group, key=lambda one: one.n_depth)
        other = f"with {first.n_depth:,}" if first.n_depth else "with an empty cache"
        yield (
            f"On {first.model} with {_setup(first)}, {kind_of_test(last)} with {last.n_depth:,} tokens "
            f"in the cache is {_against(difference(first, last), 'its speed ' + other)}: "
            f"{figures.number(last.avg_ts)} against {_tok_s(first)}."
        )


def _prompts(records: Sequence[Record]) -> Iterator[str]:
    for group in _differing_in(records, "test"):
        prompt = next((one for one in group if not one.n_gen), None)
        if prompt and (made := next((one for one in group if one.generates), None)):
            yield (
                f"On {made.model} with {_setup(made)} at {made.precision}, reading a prompt is "
                f"{_against(difference(made, prompt), 'generating')}: "
                f"{figures.number(prompt.avg_ts)} against {_tok_s(made)}."
            )
            return


def _limit(records: Sequence[Record]) -> Iterator[str]:
    limited = (one for one in records if one.share_of_limit)
    if best := max(limited, key=lambda one: (_size(one), _speed(one)), default=None):
        yield (
            f"On {best.model} at {best.precision}, {_setup(best)} reads {figures.bandwidth(best.gb_s)}. "
            f"That is {figures.percent(best.share_of_limit)} of the limit, a plain read of the same memory."
        )


_COMPARISONS: tuple[Callable[[Sequence[Record]], Iterator[str]], ...] = (
    _fastest,
    _sizes,
    _threads,
    _precisions,
    _depths,
    _prompts,
)


def _of_run(records: Sequence[Record]) -> list[str]:
    best = max(records, key=_speed)
    alone = f"On {best.model}, {_setup(best)} reaches {_tok_s(best)} over {best.test_in_words}."
    compared = [sentence for find in _COMPARISONS for sentence in find(records)]
    return [*(compared or [alone]), *_thread_time(records), *_limit(records)]


def _between(first: Sequence[Record], second: Sequence[Record], names: tuple[str, str]) -> Iterator[str]:
    found = differences(first, second)
    if len(found) == 1:
        yield f"{names[1].capitalize()} is {_against(found[0], names[0])}."
    elif found:
        verdicts = [one.verdict.replace("too few samples", "measured too few times") for one in found]
        counts = [f"{verdict} in {verdicts.count(verdict)}" for verdict in dict.fromkeys(verdicts)]
        yield f"Of {len(found)} results shared with {names[0]}, {names[1]} is {_listed(counts)}."


def caveats(records: Sequence[Record]) -> Iterator[str]:
    for count, words in (
        (sum(bool(one.error) for one in records), "could not be measured"),
        (sum(bool(one.busy) for one in records), "ran beside other work, which can lower a speed"),
        (sum(bool(one.noisy) for one in records), "varied by more than a tenth between samples"),
    ):
        if count:
            yield (
                f"{count} of {len(records)} results {words}." if len(records) > 1 else f"This result {words}."
            )


def findings(results: Sequence[Result]) -> list[str]:
    """The most important first, and the reasons for doubt last."""
    runs = defaultdict[Run | None, list[Record]](list)
    for record, run in results:
        if record.avg_ts:
            runs[run].append(record)
    names, found = {run: f"run {run.id}" if run else "the new run" for run in runs}, list[str]()
    for run in list(runs)[1:]:
        first = next(iter(runs))
        found += _between(runs[first], runs[run], (names[first], names[run]))
    for run, records in runs.items():
        opening = f"{names[run].capitalize()}: " * (len(runs) > 1)
        found += [opening + sentence for sentence in _of_run(records)]
    return [*found, *caveats([record for record, _ in results])]
