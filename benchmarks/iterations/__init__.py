"""The workloads of `benchmarks/iteration.py`, and its two sides."""
