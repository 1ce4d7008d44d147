"""Holds the values that `--help` shows, apart from the schema, so that help needs no pydantic."""

from typing import Literal

TEMPERATURE = 0.8  # At a temperature of 1, the many unlikely characters add up to misspelt words.
# `gpt compare` can plot the loss against any of these.
XAxis = Literal["seconds", "steps", "characters", "flops", "parameters"]
