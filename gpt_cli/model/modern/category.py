"""The category, at every position."""

from torch import Tensor, nn

from gpt_cli.model.cache import Cache


class Category(nn.Module):
    """A window's first id is its category. Attention that fades would soon lose sight of it."""

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, T, C] -> [B, 1, C]: the embedding at the window's first position."""
        return (x if cache is None else cache.extend(self, x))[:, :1]
