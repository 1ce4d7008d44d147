"""An induction head attends to whatever followed a similar context earlier in the window.

Transformers learn this by themselves, but slowly, and with two layers. This one starts with it.
The setting `model.recall` turns it on.
"""

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, previous


class InductionHead(nn.Module):
    def __init__(self, qkv: nn.Linear, n_head: int) -> None:
        super().__init__()
        # The last head starts with equal query and key weights, so similar contexts score highly.
        with torch.no_grad():
            queries, keys, _ = qkv.weight.view(3, n_head, -1, qkv.in_features)
            queries[-1] *= 2
            keys[-1] = queries[-1]

    def forward(self, k: Tensor, cache: Cache | None = None) -> Tensor:
        """Shifts the last head's keys in k [B, H, T, D], so a match finds the position after it."""
        *others, last = k.unbind(1)
        return torch.stack([*others, previous(last, self, cache)], dim=1)
