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
PRIME, MULTIPLIER = 2**HASH_BITS - 87, 679_535_556_937
REACH = 24  # No context has more characters than this.


def ngram_orders(config: ModelConfig) -> list[int]:
    """Returns the lengths of the character contexts, such as 2, 3, 4, 5, 8 and 13."""
    longer = [round(config.ngram_order * 1.6**n) for n in range(1, config.ngram_longer + 1)]
    return [
        order
        for order in [
            *range(int(__import__("os").environ.get("O1", 2)), config.ngram_order + 1),
            *longer,
        ]
        if order < REACH
    ]


def is_in_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" or character in "_'’"


class Contexts(nn.Module):
    """Hashes K contexts at each position, and after them all of the last REACH characters.

    A context is the last 2, 3, ... characters, or the last 1, 2, ... words. A word counts from its
    first letter, with whatever follows it. Equal hashes are taken to mean equal contexts.
    """

    multipliers: Tensor
    in_word: Tensor
    columns: Tensor
    offsets: Tensor

    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        self.has_words = config.ngram_words > 0
        self.skip_brackets = SkipBrackets(characters) if config.ngram_outline else None
        # `forward` hashes every length of each kind, side by side. These columns are the ones used.
        columns = [order - 1 for order in ngram_orders(config)]
        columns += [REACH + words for words in range(config.ngram_words)]
        if self.skip_brackets is not None:
            first = 2 * REACH if self.has_words else REACH
            columns += [first + order - 1 for order in BRACKET_ORDERS]
        self.count = len(columns)
        columns += [REACH - 1]

        multipliers = [pow(MULTIPLIER, 1 + age, PRIME) for age in range(REACH)]
        offsets = [pow(MULTIPLIER, 100 + column, PRIME) for column in columns]
        in_word = [False, *map(is_in_word, characters)]
        self.register_buffer("multipliers", torch.tensor(multipliers), persistent=False)
        self.register_buffer("in_word", torch.tensor(in_word), persistent=False)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, K + 1]"""
        # One is added so that no character looks like the zeros before the window.
        history = with_history(ids.unsqueeze(-1) + 1, REACH - 1, self, cache).squeeze(-1)
        terms = history.unfold(1, REACH, 1).flip(-1) * self.multipliers  # the newest comes first
        hashes = [terms.cumsum(-1)]  # [B, T, REACH]: of the last 1, 2, ... characters
        if self.has_words:
            by_word = torch.zeros_like(terms).scatter_add(-1, self._words_back(history), terms)
            hashes.append(by_word.cumsum(-1))  # of the last 1, 2, ... words
        if self.skip_brackets is not None:
            recent = self.skip_brackets(ids, cache) + 1
            hashes.append((recent * self.multipliers[: recent.size(-1)]).cumsum(-1))
        chosen = torch.cat(hashes, dim=-1)[..., self.columns]
        return (chosen + self.offsets) % PRIME  # The offsets tell the K kinds of context apart.

    def _words_back(self, history: Tensor) -> Tensor:
        """Returns [B, T, REACH]: for each recent character, how many words have begun since."""
        letter = self.in_word[history]
        word_number = (letter > F.pad(letter, (1, -1))).cumsum(1)
        recent = word_number.unfold(1, REACH, 1).flip(-1)
        return recent[..., :1] - recent
