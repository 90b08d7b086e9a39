"""Which result of one run is compared with which result of another.

Two results pair when no other unpaired result has everything that the two have in common. The closest pair
first. Runs that share a setup are compared on the setups that they share.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress, repeat

from .records import Record

Traits = tuple[Hashable, ...]
Shared = tuple[bool, ...]  # for each trait, whether two results have it in common

# Places in `Traits`. The model's size, the backend and the precision come first, and make a setup.
_SETUP, _TEST, _FIXED = slice(0, 3), slice(3, 5), 7


def _traits(run: Sequence[Record], settings: Sequence[str]) -> dict[int, Traits]:
    """By each result's place in `run`, the weightiest trait first. The last one numbers a repeated test."""
    seen, traits = Counter[Traits](), {}
    for index, one in enumerate(run):
        precision, phase = one.precision.lower(), (one.generates, one.n_depth)
        details = one.asked_test, one.variant, one.model, *map(one.all_settings.get, settings)
        seen[precision, *details] += 1
        traits[index] = one.model_key, one.backend, precision, phase, *details, seen[precision, *details]
    return traits


def _closeness(shared: Shared) -> tuple[object, ...]:
    return shared[:_FIXED], sum(shared[_FIXED:-1]), shared[-1], shared


def _unrivalled(left: dict[int, Traits], right: dict[int, Traits], shared: Iterable[bool]) -> dict[int, int]:
    """The results that are alone in their runs in having some values of the `shared` traits."""
    groups = defaultdict[Traits, tuple[list[int], list[int]]](lambda: ([], []))
    for side, run in enumerate((left, right)):
        for index, traits in run.items():
            groups[tuple(compress(traits, shared))][side].append(index)
    return {ours[0]: theirs[0] for ours, theirs in groups.values() if len(ours) == len(theirs) == 1}


def pairs(first: Sequence[Record], second: Sequence[Record]) -> list[tuple[Record, Record]]:
    """In the first run's order. A prompt never pairs with generation, nor a `bench` with another depth."""
    every = [one.all_settings for one in (*first, *second)]
    names = dict.fromkeys(name for settings in every for name in settings)
    varying = [name for name in names if len({settings.get(name) for settings in every}) > 1]
    left, right = _traits(first, varying), _traits(second, varying)
    found: dict[int, int] = {}

    def take(partners: dict[int, int]) -> None:
        found.update(partners)
        for ours, theirs in partners.items():
            del left[ours], right[theirs]

    take(_unrivalled(left, right, repeat(True)))  # Most results have a twin, which spares the search below.
    patterns = {tuple(map(operator.eq, ours, theirs)) for ours in left.values() for theirs in right.values()}
    candidates = sorted((one for one in patterns if any(one[_TEST])), key=_closeness, reverse=True)

    def take_closest(among: Sequence[Shared]) -> None:
        while partners := next(filter(None, (_unrivalled(left, right, shared) for shared in among)), None):
            take(partners)

    take_closest([shared for shared in candidates if all(shared[_SETUP])])
    if not found:
        take_closest(candidates)
    return [(first[ours], second[theirs]) for ours, theirs in sorted(found.items())]
