"""The default that `gpt sample --help` shows. It stands apart, so that help needs no pydantic."""

TEMPERATURE = 0.8  # At a temperature of 1, the many unlikely characters add up to misspelt words.
