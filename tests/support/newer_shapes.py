"""Lets the small networks with newer layers be opened by name, in this process."""

from llamascope.core.formats.shape_configs import ALL_SHAPES
from support.networks import NEWER_NETWORKS


def as_shape(monkeypatch, network):
    weights = NEWER_NETWORKS[network]
    monkeypatch.setitem(ALL_SHAPES, network, (weights.config, weights.tied))
    return f"shape:{network}"
