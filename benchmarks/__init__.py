"""Timings of the real `gpt` command. docs/performance.md has the method and the figures."""
