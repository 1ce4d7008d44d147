"""The column: how far each character stands from the start of its line."""

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache

COLUMNS = 128  # Any further column shares the last one's embedding.


class Column(nn.Module):
    """Attention counts badly, yet verse, code and wrapped prose all end their lines by length."""

    def __init__(self, characters: str, width: int) -> None:
        super().__init__()
        self.line_break = characters.find("\n")
        self.embedding = nn.Embedding.from_pretrained(torch.zeros(COLUMNS, width), freeze=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, C]"""
        B, T = ids.shape
        # A window starts at an unknown column, which is taken to be the last.
        first = cache.buffers[self] if cache and cache.length else ids.new_full((B, 1), COLUMNS)
        is_break = ids == self.line_break
        positions, lines = torch.arange(T, device=ids.device), is_break.cumsum(1)
        starts = torch.cat([-1 - first, torch.zeros_like(ids)], dim=1)  # of each line
        starts = starts.scatter_add(1, lines, positions * is_break)
        columns = positions - starts.gather(1, lines)
        if cache is not None:
            cache.buffers[self] = columns[:, -1:]
        return self.embedding(columns.clamp(max=COLUMNS - 1))
