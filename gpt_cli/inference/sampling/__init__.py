"""Text generation. Read sampler.py; filtering.py wraps it for `--match` and `--new-only`."""
