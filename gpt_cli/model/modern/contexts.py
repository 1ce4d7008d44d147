"""Contexts: at each position, a hash of the last few characters and of the last few words."""

import unicodedata

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache, with_history
from gpt_cli.model.modern.bracket_ngrams import BRACKET_ORDERS, SkipBrackets

# The hash is part of the checkpoint format: other numbers would not find the stored counts.
HASH_BITS = 40
BASE = 0x9E3779B97F4A7C15 - 2**64  # of a polynomial hash, whose arithmetic wraps around at 2**64
INVERSE = pow(BASE, -1, 2**64) - 2**64
REACH = 24  # No context has more characters than this.
LONGEST_WINDOW = 8192


def ngram_orders(config: ModelConfig) -> list[int]:
    """Returns the lengths of the character contexts, such as 1, 2, 3, 4, 5, 8 and 13."""
    longer = [round(config.ngram_order * 1.6**n) for n in range(1, config.ngram_longer + 1)]
    shorter = range(1, config.ngram_order + 1) if config.ngram_order > 1 else []
    return [order for order in [*shorter, *longer] if order < REACH]


def is_in_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" or character in "_'’"


class Contexts(nn.Module):
    """Hashes K contexts at each position, and after them all of the last REACH characters.

    A context is the last 1, 2, ... characters, or the last 1, 2, ... words. A word counts from its
    first letter, with whatever follows it. Equal hashes are taken to mean equal contexts.
    """

    orders: Tensor
    words_back: Tensor
    in_word: Tensor
    powers: Tensor
    inverse_powers: Tensor
    salts: Tensor

    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        self.words = config.ngram_words
        self.has_skip_gram = self.words >= 3
        self.skip_brackets = SkipBrackets(characters) if config.ngram_outline else None
        orders = ngram_orders(config)
        self.count = len(orders) + self.words + self.has_skip_gram
        self.count += len(BRACKET_ORDERS) if config.ngram_outline else 0
        buffers = {
            "orders": torch.tensor([*orders, REACH]),
            "words_back": torch.arange(self.words),
            "in_word": torch.tensor([False, *map(is_in_word, characters)]),
            "powers": torch.full((LONGEST_WINDOW + REACH + 1,), BASE).cumprod(0),
            "inverse_powers": torch.full((LONGEST_WINDOW + REACH,), INVERSE).cumprod(0),
            "salts": torch.full((self.count + 1,), INVERSE).cumprod(0),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, K + 1]"""
        B, T = ids.shape
        # One is added so that no character looks like the zeros before the window.
        history = with_history(ids.unsqueeze(-1) + 1, REACH, self, cache).squeeze(-1)
        here = torch.arange(REACH, REACH + T, device=ids.device).unsqueeze(-1)
        before = (here - self.orders).expand(B, -1, -1)  # the position before each context
        if self.words:
            before = torch.cat([self._before_words(history, here), before], dim=-1)

        # With running sums, the hash of any range of characters takes one subtraction.
        sums = (history * self.inverse_powers[: REACH + T]).cumsum(1)
        ranges = sums[:, REACH:, None] - sums.gather(1, before.flatten(1)).view_as(before)
        hashes = ranges * self.powers[here + 1]  # Now they are the same wherever a range stands.
        if self.has_skip_gram:  # the current word and the last but two, without the one between
            third_word = (ranges[..., 2:3] - ranges[..., 1:2]) * self.powers[before[..., 1:2]]
            hashes = torch.cat([hashes[..., :1] * self.powers[REACH] + third_word, hashes], dim=-1)
        if self.skip_brackets is not None:
            recent = self.skip_brackets(ids, cache) + 1
            by_order = (recent * self.powers[: recent.size(-1)]).cumsum(-1)
            hashes = torch.cat([by_order[..., [n - 1 for n in BRACKET_ORDERS]], hashes], dim=-1)
        # The salts tell the kinds of context apart. The high bits are the best mixed ones.
        return ((hashes + self.salts) >> (64 - HASH_BITS)) & (2**HASH_BITS - 1)

    def _before_words(self, history: Tensor, here: Tensor) -> Tensor:
        """Returns [B, T, words]: the position before each of the last few words."""
        letter = self.in_word[history]
        word_numbers = (letter > F.pad(letter, (1, -1))).cumsum(1)
        ones = torch.ones_like(word_numbers)
        lengths = torch.zeros_like(ones).scatter_add(1, word_numbers, ones)
        starts = lengths.cumsum(1) - lengths  # of each word, by its number
        wanted = (word_numbers[:, REACH:, None] - self.words_back).clamp(min=0)
        before = starts.gather(1, wanted.flatten(1)).view_as(wanted) - 1
        return torch.maximum(before, here - REACH)
