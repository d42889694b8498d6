"""Benchmarks. Each runs as `python -m benchmarks.NAME` and rewrites its tables in `benchmarks/results`."""
