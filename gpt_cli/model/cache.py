"""What decoding remembers of earlier positions, so that each new character costs one position."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Cache:
    """One preallocated buffer [B, ..., T, C] for each layer that looks back."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0  # positions held. Lower it to forget the newest ones.
        self.buffers: dict[nn.Module, Tensor] = {}

    def extend(self, layer: nn.Module, x: Tensor, zeros: int = 0) -> Tensor:
        """Stores x; returns that many zeros, then all the positions held, x included."""
        buffer = self.buffers.get(layer)
        if buffer is None:
            buffer = x.new_empty(*x.shape[:-2], zeros + self.capacity, x.size(-1))
            buffer.narrow(-2, 0, zeros).zero_()
            self.buffers[layer] = buffer
        start, count = zeros + self.length, x.size(-2)
        buffer.narrow(-2, start, count).copy_(x)
        return buffer.narrow(-2, 0, start + count)

    def select(self, rows: Tensor) -> None:
        """Keeps only these windows."""
        self.buffers = {k: torch.index_select(v, 0, rows) for k, v in self.buffers.items()}


def with_history(x: Tensor, count: int, layer: nn.Module, cache: Cache | None) -> Tensor:
    """[B, T, C] -> [B, count + T, C]: the positions before x, or zeros where there are none."""
    if cache is None:
        return F.pad(x, (0, 0, count, 0))
    return cache.extend(layer, x, zeros=count).narrow(1, cache.length, count + x.size(1))
