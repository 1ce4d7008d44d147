"""The n-gram table: spelling and common phrases as a lookup, to leave the blocks free."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig


class NgramTable(nn.Module):
    """The sum of one learned row for each of a position's contexts."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dropout = config.ngram_dropout
        # Many narrow rows serve better than a few wide ones, since fewer contexts share each.
        empty = torch.zeros(config.ngram_rows, config.ngram_width or config.n_embd)
        self.table = nn.EmbeddingBag.from_pretrained(empty, freeze=False, mode="sum")
        self.widen: nn.Module = nn.Identity()
        if config.ngram_width:
            self.widen = nn.Linear(config.ngram_width, config.n_embd, bias=False)
            nn.init.normal_(self.widen.weight, std=config.ngram_width**-0.5)

    def forward(self, contexts: Tensor) -> Tensor:
        """[B, T, K] -> [B, T, C]"""
        B, T, K = contexts.shape
        rows = contexts.reshape(B * T, K) % self.table.num_embeddings
        kept = None
        if self.training:
            kept = F.dropout(self.table.weight.new_ones(rows.shape), self.dropout)
        return self.widen(self.table(rows, per_sample_weights=kept).view(B, T, -1))


def tables_of(model: nn.Module) -> dict[str, nn.EmbeddingBag]:
    """By name. They are trained, counted and stored apart from the other weights."""
    owners = ((name, each) for name, each in model.named_modules() if isinstance(each, NgramTable))
    return {f"{name}.table": owner.table for name, owner in owners}
