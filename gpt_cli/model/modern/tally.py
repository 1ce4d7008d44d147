"""The tally: how often each character has occurred in the item so far."""

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, running_sum

SLOTS = 64  # for the characters. Those of a larger vocabulary share them.


class Tally(nn.Module):
    """Attention averages, and so counts badly. An open bracket is a difference of two counts, and
    an open quote, or a molecule's open ring, is an odd one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.out = nn.Linear(2 * SLOTS, width, bias=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T] -> [B, T, C]"""
        seen = (ids[..., None] % SLOTS == torch.arange(SLOTS, device=ids.device)).float()
        counts = running_sum(seen, self, cache)
        return self.out(torch.cat([counts % 2, counts / 4], dim=-1).type_as(self.out.weight))
