"""Generates text. Read sampler.py; filtering.py wraps it for `--match` and `--new-only`."""
