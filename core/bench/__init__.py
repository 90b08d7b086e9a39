"""Benchmarks: plans, sweeps, the runners that time a cell, and quality."""
