"""The tally tells the model how often each character has occurred in the window so far.

Attention takes averages, so it is bad at counting. Yet counts matter: an open bracket shows as a
difference between two counts, and an open quote as an odd count.
"""

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, running_sum

SLOTS = 64  # This many counts are kept. In a larger vocabulary, characters share them.


class Tally(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.out = nn.Linear(2 * SLOTS, width, bias=False)

    def forward(self, ids: Tensor, cache: Cache | None = None) -> Tensor:
        """Maps ids [B, T] to vectors [B, T, C] that are made from the counts at each position."""
        one_hot = (ids[..., None] % SLOTS == torch.arange(SLOTS, device=ids.device)).float()
        counts = running_sum(one_hot, self, cache)  # [B, T, SLOTS], cached under the key `self`
        # The layer sees whether each count is odd, and the count itself, scaled down.
        return self.out(torch.cat([counts % 2, counts / 4], dim=-1).type_as(self.out.weight))
