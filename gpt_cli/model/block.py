"""The Transformer block: attention, then a feed-forward layer, each added to the stream."""

import torch
from torch import Tensor, nn

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.attention import Attention
from gpt_cli.model.cache import Cache, with_history
from gpt_cli.model.layers import Dropout, Linear


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.pre_norm = config.norm_position == "pre"
        self.norm1 = nn.LayerNorm(config.n_embd, elementwise_affine=config.bias)
        self.shift1 = TokenShift(config.n_embd) if config.token_shift else unshifted
        self.attention = Attention(config)
        self.norm2 = nn.LayerNorm(config.n_embd, elementwise_affine=config.bias)
        self.shift2 = TokenShift(config.n_embd) if config.token_shift else unshifted
        self.feed_forward = FeedForward(config)

    def forward(self, x: Tensor, mask: Tensor | None = None, cache: Cache | None = None) -> Tensor:
        if self.pre_norm:
            x = x + self.attention(self.shift1(self.norm1(x), cache), mask, cache)
            return x + self.feed_forward(self.shift2(self.norm2(x), cache))
        x = self.norm1(x + self.attention(self.shift1(x, cache), mask, cache))
        return self.norm2(x + self.feed_forward(self.shift2(x, cache)))


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        hidden = config.ff_ratio * config.n_embd
        self.up = Linear(config.n_embd, hidden, bias=config.bias)
        self.out = Linear(hidden, config.n_embd, bias=config.bias)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.out(self.up(x).relu()))


class TokenShift(nn.Module):
    """Adds a learned share of the previous position, which attention would spend a head on."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, cache: Cache | None) -> Tensor:
        previous = with_history(x, 1, self, cache)[:, :-1]
        return torch.addcmul(x, previous, self.share.to(x.dtype))


def unshifted(x: Tensor, cache: Cache | None) -> Tensor:
    return x
