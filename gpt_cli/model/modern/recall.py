"""The recall head: attention to whatever followed a context like the present one."""

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, previous


class Recall(nn.Module):
    """Gives the last head, at each position, the key of the position before.

    Its queries and keys also start equal. So from the first step it finds similar contexts and
    reads their sequels, which a pair of ordinary layers takes far longer to learn.
    """

    def __init__(self, qkv: nn.Linear, n_head: int) -> None:
        super().__init__()
        with torch.no_grad():
            queries, keys, _ = qkv.weight.view(3, n_head, -1, qkv.in_features)
            keys[-1] = queries[-1].mul_(2)

    def forward(self, k: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, H, T, D] -> [B, H, T, D]"""
        *others, last = k.unbind(1)
        return torch.stack([*others, previous(last, self, cache)], dim=1)
