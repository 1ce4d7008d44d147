"""ALiBi and RoPE both tell attention how far apart two positions are, with no weights to learn."""

import torch
from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache

INDUCTION_HEAD_SLOPE = 0.003  # This is small, because an induction head has to look far back.


class Alibi(nn.Module):
    """ALiBi lowers each score in proportion to the distance, with a different slope per head."""

    slopes: Tensor

    def __init__(self, config: ModelConfig, has_induction_head: bool = False) -> None:
        super().__init__()
        # The first head sees a few characters back, and the last one a line or two.
        slopes = 16 ** -(torch.arange(1, config.n_head + 1) / config.n_head)
        if has_induction_head:
            slopes[-1] = INDUCTION_HEAD_SLOPE
        self.register_buffer("slopes", slopes[:, None, None], persistent=False)

    def forward(self, scores: Tensor, distance: Tensor) -> Tensor:
        """Returns the scores [B, H, T, S], less a penalty for each distance [T, S]."""
        # A larger penalty would give weights so tiny (denormal) that CPUs compute them slowly.
        penalty = (self.slopes * distance).clamp(max=32)
        return scores - penalty.type_as(scores)


class Rotary(nn.Module):
    """RoPE rotates pairs of channels by angles that grow with the position.

    The product of a query and a key then depends on the distance between them.
    """

    cos: Tensor
    sin: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        pairs = config.n_embd // config.n_head // 2
        frequencies = 10_000 ** -(torch.arange(pairs) / pairs)
        angles = torch.arange(config.block_size)[:, None] * frequencies  # [block_size, D / 2]
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        """Rotates the queries or keys x [B, H, T, D] by their positions, and keeps the shape."""
        start = cache.length if cache else 0
        positions = torch.arange(start, start + x.size(2), device=x.device)
        cos, sin = self.cos[positions].type_as(x), self.sin[positions].type_as(x)
        a, b = x.chunk(2, dim=-1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)
