"""From character ids to vectors: the character, its position, and the n-grams that end in it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache, with_history
from gpt_cli.model.layers import SparseLookup

# The hash is part of the checkpoint format: other numbers would find other rows.
PRIME, MULTIPLIER = 2**31 - 1, 48271


class Embedding(nn.Module):
    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        learned = config.positions == "learned"
        self.characters = nn.Embedding(vocab_size, config.n_embd)
        self.positions = nn.Embedding(config.block_size, config.n_embd) if learned else None
        self.ngrams = NgramTable(config) if config.ngram_order > 1 else None

    def forward(self, ids: Tensor, cache: Cache | None) -> Tensor:
        x = self.characters(ids)
        if self.positions is not None:
            start = cache.length if cache else 0
            x = x + self.positions(torch.arange(start, start + ids.size(1), device=ids.device))
        if self.ngrams is not None:
            x = x + self.ngrams(ids, cache)
        return x


class NgramTable(nn.Embedding):
    """The sum of one learned row each for the last 2, 3, ... characters, found by hashing.

    Spelling becomes a lookup, which costs almost nothing, and the blocks are left for the rest.
    """

    multipliers: Tensor

    def __init__(self, config: ModelConfig) -> None:
        empty = torch.zeros(config.ngram_rows, config.n_embd)
        super().__init__(config.ngram_rows, config.n_embd, _weight=empty)
        self.order, self.dropout = config.ngram_order, config.ngram_dropout
        multipliers = [  # one row for each n; it is zero beyond the newest n characters
            [
                pow(MULTIPLIER, 16 * n + age, PRIME) * (age < n)
                for age in reversed(range(self.order))
            ]
            for n in range(2, self.order + 1)
        ]
        self.register_buffer("multipliers", torch.tensor(multipliers), persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        rows = self.rows(ids, cache)
        if not self.training:
            return F.embedding(rows, self.weight).sum(2)
        kept = F.dropout(self.weight.new_ones(rows.shape), self.dropout)
        if self.sparse:
            return SparseLookup.apply(self.weight, rows, kept)
        return (F.embedding(rows, self.weight) * kept[..., None]).sum(2)

    def rows(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, order - 1]"""
        # One is added so that no character looks like the zeros before the window.
        history = with_history(ids[..., None] + 1, self.order - 1, self, cache)
        recent = history.unfold(1, self.order, 1)  # [B, T, 1, order]
        return (recent * self.multipliers).sum(-1) % PRIME % self.num_embeddings
