"""The word embedding has learned vectors for the current word so far and the word before it.

Unlike counts, vectors can learn which words are alike. That takes many steps and much text, so only
long runs use them. There is no list of words: a word's hash chooses a row, which others may share.
"""

import torch
from torch import Tensor, nn


class WordEmbedding(nn.Module):
    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        zeros = torch.zeros(rows, width)
        self.vectors = nn.EmbeddingBag.from_pretrained(zeros, freeze=False, mode="mean")

    def forward(self, words: Tensor) -> Tensor:
        """Maps the two words' hashes [B, T, 2] to the mean of their vectors [B, T, C]."""
        B, T, _ = words.shape
        return self.vectors(words.view(B * T, 2) % self.vectors.num_embeddings).view(B, T, -1)
