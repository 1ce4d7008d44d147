"""The column embedding tells the model how far each character is from the start of its line.

Verse, code and wrapped prose all end their lines by length, and attention is bad at counting.
"""

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache

COLUMNS = 128  # Any further column shares the last one's embedding.


class Column(nn.Module):
    def __init__(self, characters: str, width: int) -> None:
        super().__init__()
        self.line_break = characters.find("\n")
        self.embedding = nn.Embedding.from_pretrained(torch.zeros(COLUMNS, width), freeze=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Maps ids [B, T] to the embeddings [B, T, C] of their columns."""
        B, T = ids.shape
        # The column before a window's start is unknown, and is taken to be past the last one.
        before = ids.new_full((B, 1), COLUMNS)
        if cache is not None and cache.length:  # The cache holds the last column less COLUMNS.
            before = before + cache.buffers[self]
        positions = torch.arange(T, device=ids.device)
        is_break = ids == self.line_break
        line_numbers = is_break.cumsum(1)  # [B, T]
        # Line 0 started before these ids, and each later line starts at its line break.
        line_starts = torch.cat([-1 - before, torch.zeros_like(ids)], dim=1)
        line_starts = line_starts.scatter_add(1, line_numbers, positions * is_break)
        columns = positions - line_starts.gather(1, line_numbers)
        if cache is not None:
            cache.buffers[self] = columns[:, -1:] - COLUMNS
        return self.embedding(columns.clamp(max=COLUMNS - 1))
