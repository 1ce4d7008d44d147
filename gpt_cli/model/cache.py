"""The cache keeps what layers need of earlier positions, so sampling computes only the new ones.

It is the usual key-value cache, but any layer that looks back can use it. The functions at the end
of this file look back in common ways, and give the same result with or without a cache.
A buffer of zeros must mean that nothing came before, because an exported model starts with those.
"""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional as F

MIN_BUFFER_LENGTH = 32


class Cache:
    """Holds up to `capacity` positions, in one buffer for each `owner`, which names a layer.

    A buffer starts small and grows, unless `preallocate` gives it its full size at once.
    """

    def __init__(self, capacity: int, preallocate: bool = False) -> None:
        self.capacity = capacity
        self.min_buffer_length = capacity if preallocate else MIN_BUFFER_LENGTH
        self.length = 0  # This many positions are held. Set it to 0 to start again.
        self.buffers: dict[Hashable, Tensor] = {}

    def extend(self, owner: Hashable, x: Tensor) -> Tensor:
        """Appends x [B, ..., T, C] to the owner's buffer, and returns all the positions in it."""
        buffer, T = self.buffers.get(owner), x.shape[-2]
        if buffer is None or buffer.shape[-2] < self.length + T:
            # A buffer that doubles is seldom copied, and is never mostly empty.
            size = min(max(2 * (self.length + T), self.min_buffer_length), self.capacity)
            larger = x.new_empty(*x.shape[:-2], size, x.size(-1))
            if buffer is not None:
                larger[..., : self.length, :] = buffer[..., : self.length, :]
            buffer = self.buffers[owner] = larger
        buffer.narrow(-2, self.length, T).copy_(x)
        return buffer.narrow(-2, 0, self.length + T)

    def select(self, rows: Tensor) -> None:
        """Keeps only these rows of the batch."""
        self.buffers = {owner: held.index_select(0, rows) for owner, held in self.buffers.items()}


def with_history(x: Tensor, count: int, owner: Hashable, cache: Cache | None) -> Tensor:
    """Prepends `count` earlier positions to x [B, T, C]. Those before the window are zeros."""
    if cache is None or not cache.length:
        joined = F.pad(x, (0, 0, count, 0))
    else:
        joined = torch.cat([cache.buffers[owner], x], dim=1)
    if cache is not None:
        cache.buffers[owner] = joined.narrow(1, x.shape[1], count)
    return joined


def previous(x: Tensor, owner: Hashable, cache: Cache | None) -> Tensor:
    """Shifts x [B, T, C] by one, so that each position holds the vector of the one before it."""
    if cache is not None and cache.length and x.shape[1] == 1:  # One position needs no copy.
        before, cache.buffers[owner] = cache.buffers[owner], x
        return before
    return with_history(x, 1, owner, cache)[:, :-1]


def first_position(x: Tensor, owner: Hashable, cache: Cache | None) -> Tensor:
    """Returns the vector [B, 1, C] at the start of the window that x [B, T, C] belongs to."""
    window = x if cache is None else cache.extend(owner, x)
    return window[:, :1]


def running_sum(x: Tensor, owner: Hashable, cache: Cache | None) -> Tensor:
    """Returns at each position of x [B, T, C] the sum of it and all earlier positions."""
    totals = x.cumsum(1)
    if cache is not None:
        totals = totals + cache.buffers[owner] if cache.length else totals
        cache.buffers[owner] = totals[:, -1:]
    return totals
