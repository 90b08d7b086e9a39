"""Telemetry, benchmarks and checks."""
