"""Sweeps that survive their cells, experiments, and the differences between runs."""
