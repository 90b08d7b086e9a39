"""The expert map's figures, from choices that are known."""

import json
from dataclasses import replace

import numpy as np
import pytest

from llamascope.core.backend.protocols import TokenChunk
from llamascope.core.model.config import Experts
from llamascope.core.profile.cost_model import CostModel
from llamascope.core.profile.recorder import Recorder
from llamascope.core.profile.report import Profile
from llamascope.core.profile.routing import KEPT_TOKENS, RoutingLog
from llamascope.core.results.records import Record
from llamascope.core.system.errors import UserError


def routed(choices, experts):
    log = RoutingLog(dict.fromkeys(range(choices.shape[1]), Experts(experts, choices.shape[2], 8)))
    for start in range(0, len(choices), 7):
        log.add(part := choices[start : start + 7].astype(np.int16), start, [""] * len(part))
    return log.routing("text", False)


def recorder_of(*pieces, random=False):
    """Each piece is a position, its tokens' texts, and their experts in layer 5."""
    record = Record("m", "/m", "cpu", "f32", 1, random_weights=random)
    recorder = Recorder(record, CostModel(expert_layers={5: Experts(4, 2, 8)}))
    for position, texts, choices in pieces:
        ones, experts = np.ones(len(texts), np.int64), np.array(choices, np.int16)[:, None]
        recorder.add(TokenChunk(ones, ones, 1000 * ones, {}, None, experts), position, texts, 0)
    return recorder


STORY = (3, "ab", [(0, 1), (1, 0)]), (5, "c", [(1, 2)])


def test_reuse_is_counted_across_chunks_but_not_from_one_story_to_the_next():
    routing = recorder_of(*STORY, (0, "d", [(2, 1)])).profile().routing
    (layer,) = routing.layers
    assert (layer.layer, layer.counts, layer.skew) == (5, [2, 4, 2, 0], 0.5)
    assert (routing.reuse, routing.chance_reuse) == (3 / 4, 0.5)
    assert routing.distant_reuse == pytest.approx((2 + 1 + 1 + 1 + 1 + 2) / 6 / 2)
    assert routing.texts == ["", "a", "b", ""] and "too few" in routing.sentence


@pytest.mark.parametrize("tokens", [20, 1000])
def test_blind_choices_come_out_as_chance(tokens):
    choices = np.random.default_rng(1).random((tokens, 40, 32)).argsort()[..., :8]
    routing = routed(choices, 32)
    assert routing.skew == pytest.approx(routing.chance_skew, rel=0.03)
    assert (routing.reuse, routing.distant_reuse) == pytest.approx((0.25, 0.25), rel=0.06)
    assert "about evenly" in routing.sentence and "as many" in routing.sentence
    assert routing.choices == choices[-KEPT_TOKENS:].tolist()
    assert routing.first_token == max(0, tokens - KEPT_TOKENS)


def test_a_router_with_favourites_and_one_that_takes_turns_are_told_apart():
    stuck = routed(np.zeros((32, 1, 1)), 8).sentence
    in_turn = routed((np.arange(32) % 8).reshape(32, 1, 1), 8).sentence
    assert "favours" in stuck and "more of" in stuck and "replaces 0%" in stuck
    assert "evenly" in in_turn and "fewer of" in in_turn and "replaces 100%" in in_turn


def test_random_weights_are_owned_up_to():
    assert "means nothing" in recorder_of(*STORY, random=True).profile().routing.sentence


def test_a_snapshot_keeps_its_own_map():
    recorder = recorder_of(STORY[0])
    snapshot, ones = recorder.snapshot(), np.ones(1, np.int64)
    recorder.add(TokenChunk(ones, ones, ones, {}, None, np.array([[[2, 3]]], np.int16)), 5, "c", 0)
    assert snapshot.profile().routing.layers[0].counts == [2, 2, 0, 0]
    assert recorder.profile().routing.layers[0].counts == [2, 2, 1, 1]


def test_the_map_is_stored_with_the_profile_and_a_damaged_one_is_refused():
    profile = recorder_of(*STORY).profile()
    assert Profile.from_document(json.loads(json.dumps(profile.document()))).routing == profile.routing
    for change in ({"experts": 2}, {"texts": []}, {"choices": [[[0, 4]]] * 3}, {"layers": []}):
        with pytest.raises(UserError, match="damaged"):
            Profile.from_document(replace(profile, routing=replace(profile.routing, **change)).document())
