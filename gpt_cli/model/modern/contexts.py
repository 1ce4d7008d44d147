"""Contexts: at each position, a number for the last few characters and for the last few words."""

import unicodedata

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache, with_history

# The hash is part of the checkpoint format: other numbers would find other rows.
PRIME, MULTIPLIER = 2**31 - 1, 48271
REACH = 24  # characters. No context is longer.


class Contexts(nn.Module):
    """Hashes the last 2, 3, ... characters, the last 1, 2, ... words, and all REACH characters.

    A word counts from its first letter, with whatever follows it. Equal hashes mean equal contexts.
    """

    multipliers: Tensor
    words: Tensor
    in_word: Tensor

    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        # Each context is a limit on characters and on words.
        order = config.ngram_order
        longer = (round(order * 1.6**n) for n in range(1, config.ngram_longer + 1))
        limits = [(n, REACH) for n in (*range(2, order + 1), *longer) if n < REACH]
        limits += [(REACH + 2 * words, words) for words in range(1, config.ngram_words + 1)]
        far = config.ngram_words or config.repeats
        self.reach = REACH if far else max((n for n, _ in limits), default=1)
        limits += [(self.reach, REACH)]
        self.count = len(limits) - 1  # the last is not for looking up
        multipliers = [
            [pow(MULTIPLIER, 16 * n + age, PRIME) * (age < n) for age in range(self.reach)]
            for n, _ in limits
        ]
        self.register_buffer("multipliers", torch.tensor(multipliers), persistent=False)
        self.register_buffer("words", torch.tensor([[w] for _, w in limits]), persistent=False)
        in_word = [0, *(unicodedata.category(c)[0] in "LMN" or c in "_'’" for c in characters)]
        self.register_buffer("in_word", torch.tensor(in_word), persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, count + 1]"""
        # One is added so that no character looks like the zeros before the window.
        history = with_history(ids[..., None] + 1, self.reach - 1, self, cache)
        recent = history.unfold(1, self.reach, 1).flip(-1)  # [B, T, 1, reach], the newest first
        letter = self.in_word[recent]
        first_letter = letter > F.pad(letter, (-1, 1))
        newer_words = F.pad(first_letter.cumsum(-1), (1, -1))
        return torch.where(newer_words < self.words, recent * self.multipliers, 0).sum(-1) % PRIME
