"""The embedding layer turns each character's id into a learned vector."""

import torch
from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache


class Embedding(nn.Module):
    def __init__(self, config: ModelConfig, characters: str) -> None:
        super().__init__()
        learned = config.positions == "learned"
        self.characters = nn.Embedding(len(characters), config.n_embd)
        self.positions = nn.Embedding(config.block_size, config.n_embd) if learned else None

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Maps ids [B, T] to vectors [B, T, C]."""
        x = self.characters(ids)
        if self.positions is not None:  # A second vector tells where in the window each one is.
            start = cache.length if cache else 0
            x = x + self.positions(torch.arange(start, start + ids.size(1), device=ids.device))
        return x
