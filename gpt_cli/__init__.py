"""Trains a character-level GPT on any text, and samples from it."""

from gpt_cli.api import compare, export, load, sweep, train
from gpt_cli.errors import GptError, Interrupted

__all__ = ["GptError", "Interrupted", "compare", "export", "load", "sweep", "train"]
