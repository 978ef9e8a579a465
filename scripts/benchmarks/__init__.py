"""The suites that `benchmark.py` runs. Each module's `CASES` lists functions that take a `Setting`."""
