"""A context is the last few characters or words up to a position. This file hashes contexts.

Each position has K contexts, such as its last 1, 2 and 3 characters and its last 1 and 2 words.
Their hashes are the keys that are looked up, and equal hashes are taken to mean equal contexts.
"""

import unicodedata
from collections.abc import Hashable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache, first_position, with_history
from gpt_cli.model.modern.bracket_ngrams import BRACKET_ORDERS, Brackets

# A hash is newest_id * BASE + next_newest_id * BASE**2 + ..., which wraps around at 2**64. These
# numbers are part of the checkpoint format: with others, the stored counts would not be found.
BASE = 0x9E3779B97F4A7C15 - 2**64
INVERSE = pow(BASE, -1, 2**64) - 2**64  # Multiplying by this divides by BASE.
HASH_BITS = 40
MAX_ORDER = 24  # An n-gram's order is its length. No context has more characters than this.
CATEGORY_ORDERS = 3  # This many of the shortest contexts are also counted for each category.
MAX_BLOCK_SIZE = 8192


def ngram_orders(config: ModelConfig) -> list[int]:
    """Returns the lengths of the character contexts, such as 1, 2, 3, 4, 5, 8 and 13."""
    shorter = range(1, config.ngram_order + 1) if config.has_counts else []
    longer = [round(config.ngram_order * 1.6**n) for n in range(1, config.ngram_longer + 1)]
    return [order for order in [*shorter, *longer] if order < MAX_ORDER]


def is_in_word(character: str) -> bool:
    """Returns whether the character is a letter, an accent, a digit, `_` or an apostrophe."""
    return unicodedata.category(character)[0] in "LMN" or character in "_'’"


class Contexts(nn.Module):
    """Hashes each position's contexts. `count` is their number, K."""

    orders: Tensor
    bracket_orders: Tensor
    in_word: Tensor
    lower_case: Tensor
    powers: Tensor
    inverse_powers: Tensor
    salts: Tensor

    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        orders = ngram_orders(config)
        self.words = config.ngram_words
        self.has_skip_gram = self.words >= 3
        self.brackets = Brackets(characters) if config.ngram_outline else None
        self.category_orders = min(CATEGORY_ORDERS, len(orders)) if config.category else 0
        self.count = len(orders) + self.words + self.category_orders
        self.count += 1 if self.has_skip_gram else 0
        self.count += len(BRACKET_ORDERS) if config.ngram_outline else 0
        # Words match in either letter case, and a line break or a tab matches a space.
        ids = {character: id_ for id_, character in enumerate(characters, start=1)}
        lower_case = [ids.get(" " if c.isspace() else c.lower(), ids[c]) for c in characters]
        buffers = {
            "orders": torch.tensor([*orders, MAX_ORDER]),
            "bracket_orders": torch.tensor(BRACKET_ORDERS),
            "in_word": torch.tensor([False, *map(is_in_word, characters)]),
            "lower_case": torch.tensor([0, *lower_case]),
            "powers": torch.full((MAX_BLOCK_SIZE + MAX_ORDER + 1,), BASE).cumprod(0),
            "inverse_powers": torch.full((MAX_BLOCK_SIZE + MAX_ORDER,), INVERSE).cumprod(0),
            # Each kind of context adds its own salt, so that two kinds never share a hash.
            "salts": torch.full((self.count + 1,), INVERSE).cumprod(0).flip(0),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Maps ids [B, T] to hashes [B, T, K + 1]. The extra one covers MAX_ORDER characters."""
        history, positions = _history(ids, self, cache)
        ngrams = self._hash(history, (positions - self.orders).expand(ids.size(0), -1, -1))
        spare_power = self.powers[MAX_ORDER]  # No character uses this, so it can add something.
        hashes = []
        if self.category_orders:
            category = first_position(ids.unsqueeze(-1), (self, "category"), cache) + 1
            hashes.append(ngrams[..., : self.category_orders] + category * spare_power)
        if self.brackets is not None:
            recent = self.brackets.recent_ids(ids, cache) + 1
            by_order = (recent * self.powers[: recent.size(-1)]).cumsum(-1)
            still_open = self.brackets.still_open(ids, cache) * spare_power
            hashes.append(by_order.index_select(-1, self.bracket_orders - 1) + still_open)
        if self.words:
            words, lengths = self._hash_words(history, positions, self.words)
            if self.has_skip_gram:  # It joins the last and the third-last word.
                one, two, three = words[..., :3].split(1, dim=-1)
                third_last = (three - two) * self.inverse_powers[lengths[..., 1:2]]
                hashes.append(one + third_last * spare_power)
            hashes.append(words)
        hashes.append(ngrams)
        return _high_bits(torch.cat(hashes, dim=-1) + self.salts)

    def last_words(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Returns the hashes [B, T, 2] of the current word so far and of the word before it."""
        history, positions = _history(ids, (self, "last words"), cache)
        words, lengths = self._hash_words(history, positions, 2)
        current, both = words.split(1, dim=-1)
        previous = (both - current) * self.inverse_powers[lengths[..., :1]]
        return _high_bits(torch.cat([current, previous], dim=-1))

    def _hash(self, history: Tensor, before: Tensor) -> Tensor:
        """Hashes the characters that lie after `before` [B, T, n], up to each of the T positions.

        With running sums, the hash of any range of characters takes one subtraction.
        """
        length = history.size(1)
        sums = (history * self.inverse_powers[:length]).cumsum(1)
        ranges = sums[:, MAX_ORDER:, None] - sums.gather(1, before.flatten(1)).view_as(before)
        # This factor gives the same characters the same hash, wherever in the window they are.
        return ranges * self.powers[MAX_ORDER + 1 : length + 1, None]

    def _hash_words(self, history: Tensor, positions: Tensor, n: int) -> tuple[Tensor, Tensor]:
        """Returns the hashes and the lengths, both [B, T, n], of the last 1, 2, ... n words.

        A word extends from its first letter to the next word, so it includes the space after it.
        """
        is_letter = self.in_word[history]
        is_first_letter = is_letter > F.pad(is_letter, (1, -1))
        word_numbers = is_first_letter.cumsum(1)
        ones = torch.ones_like(word_numbers)
        word_lengths = torch.zeros_like(ones).scatter_add(1, word_numbers, ones)
        word_starts = word_lengths.cumsum(1) - word_lengths  # These are indexed by word number.
        words_back = torch.arange(n, device=history.device)
        wanted = (word_numbers[:, MAX_ORDER:, None] - words_back).clamp(min=0)  # [B, T, n]
        before = word_starts.gather(1, wanted.flatten(1)).view_as(wanted) - 1
        before = torch.maximum(before, positions - MAX_ORDER)
        return self._hash(self.lower_case[history], before), positions - before


def _history(ids: Tensor, owner: Hashable, cache: Cache | None) -> tuple[Tensor, Tensor]:
    """Prepends earlier ids [B, MAX_ORDER + T], and also returns where the new ids lie [T, 1]."""
    # One is added to each id, so that no character looks like the zeros before the window.
    history = with_history(ids.unsqueeze(-1) + 1, MAX_ORDER, owner, cache).squeeze(-1)
    positions = torch.arange(MAX_ORDER, MAX_ORDER + ids.size(1), device=ids.device)
    return history, positions.unsqueeze(-1)


def _high_bits(hashes: Tensor) -> Tensor:
    """Returns the high bits of each hash, which are the best mixed ones."""
    return (hashes >> (64 - HASH_BITS)) & (2**HASH_BITS - 1)
