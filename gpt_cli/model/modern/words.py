"""Word embeddings: a learned vector for the current word so far, and one for the word before it."""

import torch
from torch import Tensor, nn


class WordEmbedding(nn.Module):
    """Counts tell what followed these very words. Vectors can also learn which words are alike.

    That takes many steps and much text, so only long runs have this. There is no list of words:
    a word's hash chooses its row, which other words share.
    """

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        empty = torch.zeros(rows, width)
        self.vectors = nn.EmbeddingBag.from_pretrained(empty, freeze=False, mode="mean")

    def forward(self, words: Tensor) -> Tensor:
        """[B, T, 2] hashes -> [B, T, C]"""
        B, T, _ = words.shape
        return self.vectors(words.view(B * T, 2) % self.vectors.num_embeddings).view(B, T, -1)
