"""What sampling remembers of earlier positions, so that each new character costs one position."""

from collections.abc import Hashable

from torch import Tensor
from torch.nn import functional as F


class Cache:
    """One preallocated buffer [B, ..., T, C] for each layer that looks back."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0  # positions held. Lower it to forget the newest ones.
        self.buffers: dict[Hashable, Tensor] = {}

    def extend(self, owner: Hashable, x: Tensor, zeros: int = 0) -> Tensor:
        """Stores x; returns that many zeros, then all the positions held, x included."""
        buffer = self.buffers.get(owner)
        if buffer is None:
            buffer = x.new_empty(*x.shape[:-2], zeros + self.capacity, x.size(-1))
            buffer.narrow(-2, 0, zeros).zero_()
            self.buffers[owner] = buffer
        start = zeros + self.length
        end = start + x.shape[-2]
        buffer[..., start:end, :] = x
        return buffer.narrow(-2, 0, end)

    def select(self, rows: Tensor) -> None:
        """Keeps only these windows."""
        self.buffers = {owner: held.index_select(0, rows) for owner, held in self.buffers.items()}


def with_history(x: Tensor, count: int, owner: Hashable, cache: Cache | None) -> Tensor:
    """[B, T, C] -> [B, count + T, C]: the positions before x, or zeros where there are none."""
    if cache is None:
        return F.pad(x, (0, 0, count, 0))
    return cache.extend(owner, x, zeros=count)[:, cache.length :]
