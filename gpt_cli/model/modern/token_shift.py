"""Token shift: a cheap look at the previous position."""

import torch
from torch import Tensor, nn

from gpt_cli.model.cache import Cache, previous


class TokenShift(nn.Module):
    """Adds a learned share of the previous position, which attention would spend a head on."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        return torch.addcmul(x, previous(x, self, cache), self.share.to(x.dtype))


def unshifted(x: Tensor, cache: Cache | None = None) -> Tensor:
    return x
