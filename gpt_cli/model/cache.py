"""What sampling remembers of earlier positions, so that each new character costs one position."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional as F

FIRST_ROOM = 32  # positions


class Cache:
    """One buffer for each layer that looks back."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0  # positions held. Set it to 0 to start again.
        self.buffers: dict[Hashable, Tensor] = {}

    def extend(self, owner: Hashable, x: Tensor) -> Tensor:
        """Stores x [B, ..., T, C]; returns all the positions held, x included."""
        buffer, T = self.buffers.get(owner), x.shape[-2]
        if buffer is None or buffer.shape[-2] < self.length + T:
            # Room for as many again, so that it is seldom copied, and is never mostly empty.
            room = min(max(2 * (self.length + T), FIRST_ROOM), self.capacity)
            larger = x.new_empty(*x.shape[:-2], room, x.size(-1))
            if buffer is not None:
                larger[..., : self.length, :] = buffer[..., : self.length, :]
            buffer = self.buffers[owner] = larger
        buffer.narrow(-2, self.length, T).copy_(x)
        return buffer.narrow(-2, 0, self.length + T)

    def select(self, rows: Tensor) -> None:
        """Keeps only these windows."""
        self.buffers = {owner: held.index_select(0, rows) for owner, held in self.buffers.items()}


def with_history(x: Tensor, count: int, owner: Hashable, cache: Cache | None) -> Tensor:
    """[B, T, C] -> [B, count + T, C]: the positions before x, or zeros where there are none."""
    if cache is None or not cache.length:
        joined = F.pad(x, (0, 0, count, 0))
    else:
        joined = torch.cat([cache.buffers[owner], x], dim=1)
    if cache is not None:
        cache.buffers[owner] = joined.narrow(1, x.shape[1], count)
    return joined


def running_sum(x: Tensor, owner: Hashable, cache: Cache | None) -> Tensor:
    """[B, T, C] -> [B, T, C]: at each position, the sum of it and all that came before it."""
    totals = x.cumsum(1)
    if cache is not None:
        totals = totals + cache.buffers[owner] if cache.length else totals
        cache.buffers[owner] = totals[:, -1:]
    return totals


def previous(x: Tensor, owner: Hashable, cache: Cache | None) -> Tensor:
    """[B, T, C] -> [B, T, C]: at each position, the one before it."""
    if cache is not None and cache.length and x.shape[1] == 1:  # as below, but with no copy
        before, cache.buffers[owner] = cache.buffers[owner], x
        return before
    return with_history(x, 1, owner, cache)[:, :-1]
