"""Contexts: at each position, a hash of the last few characters and of the last few words."""

import unicodedata
from collections.abc import Hashable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache, with_history
from gpt_cli.model.modern.bracket_ngrams import BRACKET_ORDERS, SkipBrackets, StillOpen
from gpt_cli.model.modern.category import Category

# The hash is part of the checkpoint format: other numbers would not find the stored counts.
HASH_BITS = 40
BASE = 0x9E3779B97F4A7C15 - 2**64  # of a polynomial hash, whose arithmetic wraps around at 2**64
INVERSE = pow(BASE, -1, 2**64) - 2**64
REACH = 24  # No context has more characters than this.
LONGEST_WINDOW = 8192
CATEGORY_ORDERS = 3  # So many of the shortest contexts are counted for each category too.


def ngram_orders(config: ModelConfig) -> list[int]:
    """Returns the lengths of the character contexts, such as 1, 2, 3, 4, 5, 8 and 13."""
    longer = [round(config.ngram_order * 1.6**n) for n in range(1, config.ngram_longer + 1)]
    shorter = range(1, config.ngram_order + 1) if config.ngram_order > 1 else []
    return [order for order in [*shorter, *longer] if order < REACH]


def is_in_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" or character in "_'’"


def _folded_ids(characters: str) -> list[int]:
    """Returns for each character the id of its lower case. All kinds of space share one id."""
    ids = {character: id_ for id_, character in enumerate(characters)}
    return [ids.get(" " if c.isspace() else c.lower(), ids[c]) for c in characters]


class Contexts(nn.Module):
    """Hashes K contexts at each position, and after them all of the last REACH characters.

    A context is the last 1, 2, ... characters, or the last 1, 2, ... words. A word counts from its
    first letter, with whatever follows it, in either letter case and wherever the line breaks.
    Equal hashes are taken to mean equal contexts.
    """

    orders: Tensor
    bracket_orders: Tensor
    in_word: Tensor
    folded: Tensor
    powers: Tensor
    inverse_powers: Tensor
    salts: Tensor

    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        self.words = config.ngram_words
        self.has_skip_gram = self.words >= 3
        self.skip_brackets = SkipBrackets(characters) if config.ngram_outline else None
        self.still_open = StillOpen(characters) if config.ngram_outline else None
        orders = ngram_orders(config)
        self.count = len(orders) + self.words + self.has_skip_gram
        self.count += len(BRACKET_ORDERS) if config.ngram_outline else 0
        self.category = Category() if config.category else None
        self.by_category = min(CATEGORY_ORDERS, len(orders)) if config.category else 0
        self.count += self.by_category
        buffers = {
            "orders": torch.tensor([*orders, REACH]),
            "bracket_orders": torch.tensor(BRACKET_ORDERS),
            "in_word": torch.tensor([False, *map(is_in_word, characters)]),
            "folded": torch.tensor([0, *(1 + id_ for id_ in _folded_ids(characters))]),
            "powers": torch.full((LONGEST_WINDOW + REACH + 1,), BASE).cumprod(0),
            "inverse_powers": torch.full((LONGEST_WINDOW + REACH,), INVERSE).cumprod(0),
            "salts": torch.full((self.count + 1,), INVERSE).cumprod(0).flip(0),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, K + 1]"""
        history, here = _history(ids, self, cache)
        kinds = [self._hash(history, (here - self.orders).expand(ids.size(0), -1, -1))]
        if self.words:
            before = self._before_words(history, here, self.words)
            kinds.insert(0, self._hash(self.folded[history], before))
        if self.has_skip_gram:  # the current word and the last but two, without the one between
            one, two, three = kinds[0][..., :3].split(1, dim=-1)
            third_word = (three - two) * self.inverse_powers[here - before[..., 1:2]]
            kinds.insert(0, one + third_word * self.powers[REACH])
        if self.skip_brackets is not None and self.still_open is not None:
            recent = self.skip_brackets(ids, cache) + 1
            by_order = (recent * self.powers[: recent.size(-1)]).cumsum(-1)
            still_open = self.still_open(ids, cache) * self.powers[REACH]
            kinds.insert(0, by_order.index_select(-1, self.bracket_orders - 1) + still_open)
        if self.category is not None:
            category = self.category(ids.unsqueeze(-1), cache) + 1  # [B, 1, 1]
            kinds.insert(0, kinds[-1][..., : self.by_category] + category * self.powers[REACH])
        return _high_bits(torch.cat(kinds, dim=-1) + self.salts)  # Salts tell the kinds apart.

    def last_words(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, 2]: the hash of the current word so far, and of the word before it."""
        history, here = _history(ids, (self, "last words"), cache)
        before = self._before_words(history, here, 2)
        current, both = self._hash(self.folded[history], before).split(1, dim=-1)
        previous = (both - current) * self.inverse_powers[here - before[..., :1]]
        return _high_bits(torch.cat([current, previous], dim=-1))

    def _hash(self, history: Tensor, before: Tensor) -> Tensor:
        """Hashes the characters from after the positions `before` [B, T, n] up to each position.

        With running sums, the hash of any range of characters takes one subtraction.
        """
        length = history.size(1)
        sums = (history * self.inverse_powers[:length]).cumsum(1)
        ranges = sums[:, REACH:, None] - sums.gather(1, before.flatten(1)).view_as(before)
        return ranges * self.powers[REACH + 1 : length + 1, None]  # alike wherever they stand

    def _before_words(self, history: Tensor, here: Tensor, words: int) -> Tensor:
        """Returns [B, T, words]: the position before each of the last few words."""
        letter = self.in_word[history]
        word_numbers = (letter > F.pad(letter, (1, -1))).cumsum(1)
        ones = torch.ones_like(word_numbers)
        lengths = torch.zeros_like(ones).scatter_add(1, word_numbers, ones)
        starts = lengths.cumsum(1) - lengths  # of each word, by its number
        words_back = torch.arange(words, device=history.device)
        wanted = (word_numbers[:, REACH:, None] - words_back).clamp(min=0)
        before = starts.gather(1, wanted.flatten(1)).view_as(wanted) - 1
        return torch.maximum(before, here - REACH)


def _history(ids: Tensor, owner: Hashable, cache: Cache | None) -> tuple[Tensor, Tensor]:
    """Returns the ids with REACH earlier ones [B, REACH + T], and their places in that [T, 1]."""
    # One is added so that no character looks like the zeros before the window.
    history = with_history(ids.unsqueeze(-1) + 1, REACH, owner, cache).squeeze(-1)
    return history, torch.arange(REACH, REACH + ids.size(1), device=ids.device).unsqueeze(-1)


def _high_bits(hashes: Tensor) -> Tensor:
    """Returns the high bits of each hash, which are the best mixed ones."""
    return (hashes >> (64 - HASH_BITS)) & (2**HASH_BITS - 1)
