"""Measurements beside our peers. Run each from the repository, as `python -m benchmarks.NAME`."""
