"""Token shift adds a learned share of the previous position's vector, which frees up a head."""

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, previous


class TokenShift(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        """Returns x + previous * share, for x [B, T, C]."""
        return torch.addcmul(x, previous(x, self, cache), self.share.to(x.dtype))


def unshifted(x: Tensor, cache: Cache | None = None) -> Tensor:
    return x
