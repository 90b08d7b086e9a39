"""A download that fails."""

import pytest

from llamascope.core.hub import downloads
from llamascope.core.hub.catalogue import DEFAULT_MODEL
from llamascope.core.hub.substitute import substitute_for
from llamascope.core.system.errors import UserError


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*_):
        raise UserError("Could not reach the Hub: you may be offline.")

    monkeypatch.setattr(downloads.Remote, "stream", refuse)


def test_a_failed_download_says_why_and_offers_random_weights_of_that_size(user):
    window = user.window
    user.composer.length.setValue(2)
    user.click(window.welcome.offers["stories15M"])
    assert "you may be offline" in user.problem() and "same size" in user.problem()
    assert window.banner.action.text() == "Run 15M random weights"
    user.until_ended(lambda: user.click(window.banner.action))
    assert window.model.source == "shape:15M" and not window.banner.isVisible()


def test_other_problems_offer_no_random_weights(user, tmp_path):
    window = user.window
    window.open_model(DEFAULT_MODEL)
    user.wait(window.banner.action.isVisible)
    window.bridge.complain("The disk is full.")
    user.wait(lambda: user.problem() == "The disk is full.")
    assert not window.banner.action.isVisible()
    window.open_model(str(tmp_path / "missing.gguf"))
    assert "There is no file" in user.problem() and not window.banner.action.isVisible()


@pytest.mark.parametrize(
    ("reference", "shape"),
    [("some/Tiny-1.1B-Chat", "1B"), ("7b-fans/model-360m:q4_0", "360M"), ("some/nameless-8bit", "135M")],
)
def test_a_hub_model_gets_the_shape_that_is_nearest_to_the_size_in_its_name(reference, shape):
    assert substitute_for(reference) == (shape, False)
