"""The n-gram table: spelling as a lookup, which leaves the blocks free for the rest."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache, with_history

# The hash is part of the checkpoint format: other numbers would find other rows.
PRIME, MULTIPLIER = 2**31 - 1, 48271


class NgramTable(nn.Module):
    """The sum of one learned row each for the last 2, 3, ... characters, found by hashing."""

    multipliers: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.order, self.dropout = config.ngram_order, config.ngram_dropout
        empty = torch.zeros(config.ngram_rows, config.n_embd)
        self.table = nn.EmbeddingBag.from_pretrained(empty, freeze=False, mode="sum")
        multipliers = [  # one row for each n; it is zero beyond the newest n characters
            [
                pow(MULTIPLIER, 16 * n + age, PRIME) * (age < n)
                for age in reversed(range(self.order))
            ]
            for n in range(2, self.order + 1)
        ]
        self.register_buffer("multipliers", torch.tensor(multipliers), persistent=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, C]"""
        rows = self.rows(ids, cache).flatten(0, 1)
        kept = None
        if self.training:
            kept = F.dropout(self.table.weight.new_ones(rows.shape), self.dropout)
        return self.table(rows, per_sample_weights=kept).view(*ids.shape, -1)

    def rows(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, order - 1]"""
        # One is added so that no character looks like the zeros before the window.
        history = with_history(ids[..., None] + 1, self.order - 1, self, cache)
        recent = history.unfold(1, self.order, 1)  # [B, T, 1, order]
        return (recent * self.multipliers).sum(-1) % PRIME % self.table.num_embeddings
