"""From character ids to vectors."""

import torch
from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache
from gpt_cli.model.modern.ngrams import NgramTable


class Embedding(nn.Module):
    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        learned = config.positions == "learned"
        self.characters = nn.Embedding(vocab_size, config.n_embd)
        self.positions = nn.Embedding(config.block_size, config.n_embd) if learned else None
        self.ngrams = NgramTable(config) if config.ngram_order > 1 else None

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, C]: a vector for the character, plus one for where it stands."""
        x = self.characters(ids)
        if self.positions is not None:
            start = cache.length if cache else 0
            x = x + self.positions(torch.arange(start, start + ids.size(1), device=ids.device))
        if self.ngrams is not None:
            x = x + self.ngrams(ids, cache)
        return x
