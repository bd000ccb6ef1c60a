"""The comparisons of `benchmarks/learning.py`, and what runs them."""
