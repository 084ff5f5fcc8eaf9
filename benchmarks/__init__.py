"""Timings and quality figures, each beside its peers. Run `python -m benchmarks --help`."""
