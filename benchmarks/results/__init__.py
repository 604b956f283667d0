"""The learning results of docs/learning.md. Run it as `python -m benchmarks.results`."""
