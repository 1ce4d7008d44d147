"""Causal self-attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig
from gpt_cli.model.cache import Cache
from gpt_cli.model.layers import Dropout, Linear


class Attention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.n_embd
        self.n_head = config.n_head
        self.scale = (width if config.attention_scale == "width" else width // self.n_head) ** -0.5
        self.qkv = Linear(width, 3 * width, bias=False)  # all heads in one product
        self.out = Linear(width, width, bias=config.bias)
        self.weight_dropout = Dropout(config.dropout)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor | None, cache: Cache | None = None) -> Tensor:
        B, T, C = x.shape
        q, k, v = self.heads(x, cache)
        if not x.is_cuda and (self.training or torch.is_autocast_enabled("cpu")):
            # On a CPU these beat the fused kernel in 16 bits, and by far in the backward pass.
            y = self.weight_dropout(self.weights(q, k, mask)) @ v
        else:
            dropout = self.weight_dropout.p if self.training else 0.0
            causal = mask is None and (cache is None or T > 1)  # a lone query sees all keys
            y = F.scaled_dot_product_attention(q, k, v, mask, dropout, causal, scale=self.scale)
        return self.dropout(self.out(y.transpose(1, 2).reshape(B, T, C)))

    def heads(self, x: Tensor, cache: Cache | None = None) -> tuple[Tensor, ...]:
        """Queries, keys and values, each [B, H, T, C / H]. Keys and values include the cache's."""
        B, T, _ = x.shape
        qkv = self.qkv(x).view(B, T, 3, self.n_head, -1)
        if cache is None:
            return tuple(part.transpose(1, 2) for part in qkv.unbind(2))
        qkv = qkv.permute(0, 2, 3, 1, 4)
        return qkv.select(1, 0), *cache.extend(self, qkv.narrow(1, 1, 2)).unbind(1)

    def weights(self, q: Tensor, k: Tensor, mask: Tensor | None) -> Tensor:
        """[B, H, T, T]: how much each position attends to each earlier one."""
        scores = (q * self.scale) @ k.contiguous().mT
        scores += scores.new_full(scores.shape[-2:], -torch.inf).triu(1) if mask is None else mask
        return scores.softmax(-1)


class Mask(nn.Module):
    """What is added to attention scores: -inf for the future and, with ALiBi, a cost for distance.

    None stands for the plain causal mask, which fused kernels apply fastest by themselves.
    """

    slopes: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.alibi = config.positions == "alibi"
        # From a head that sees a few characters to one that sees a line or two.
        slopes = 16 ** -(torch.arange(1, config.n_head + 1) / config.n_head) * self.alibi
        self.register_buffer("slopes", slopes[None, :, None, None], persistent=False)

    def forward(self, x: Tensor, start: int) -> Tensor | None:
        """For the positions of x, which follow `start` cached ones: [1, H, T, start + T]."""
        T = x.size(1)
        if not self.alibi and (start == 0 or T == 1):
            return None
        keys = torch.arange(start + T, device=x.device)
        ahead = keys - keys[start:, None]
        # Beyond this cost a weight is nothing anyway; further on it is denormal, which is slow.
        cost = (self.slopes * ahead).clamp(min=-32).to(x.dtype)
        return cost.masked_fill(ahead > 0, -torch.inf)
