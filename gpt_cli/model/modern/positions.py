"""Two ways to tell attention where things stand, with no weights to learn."""

import torch
from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache

RECALL_SLOPE = 0.003  # a recall head looks far back


class Alibi(nn.Module):
    """ALiBi: each head pays its own price for every character of distance."""

    slopes: Tensor

    def __init__(self, config: ModelConfig, recall: bool = False) -> None:
        super().__init__()
        # From a head that sees a few characters to one that sees a line or two.
        slopes = 16 ** -(torch.arange(1, config.n_head + 1) / config.n_head)
        if recall:
            slopes[-1] = RECALL_SLOPE
        self.register_buffer("slopes", slopes[:, None, None], persistent=False)

    def forward(self, scores: Tensor, distance: Tensor) -> Tensor:
        """scores [B, H, T, S], distance [T, S]"""
        # Beyond this cost a weight is nothing anyway; further on it is denormal, which is slow.
        cost = (self.slopes * distance).clamp(max=32)
        return scores - cost.type_as(scores)


class Rotary(nn.Module):
    """RoPE: turns pairs of channels by angles that grow with the position.

    The product of a query and a key then depends on the distance between them.
    """

    cos: Tensor
    sin: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        pairs = config.n_embd // config.n_head // 2
        speeds = 10_000 ** -(torch.arange(pairs) / pairs)
        angles = torch.arange(config.block_size)[:, None] * speeds  # [block_size, D / 2]
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, x: Tensor, cache: Cache | None = None) -> Tensor:
        """[B, H, T, D] -> [B, H, T, D]"""
        start = cache.length if cache else 0
        positions = torch.arange(start, start + x.size(2), device=x.device)
        cos, sin = self.cos[positions].type_as(x), self.sin[positions].type_as(x)
        a, b = x.chunk(2, dim=-1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)
