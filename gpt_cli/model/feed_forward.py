"""The feed-forward layer, which works on each position by itself."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        hidden = config.ff_ratio * config.n_embd
        self.activation, inputs = ACTIVATIONS[config.activation]
        self.up = nn.Linear(config.n_embd, inputs * hidden, bias=config.bias)
        self.out = nn.Linear(hidden, config.n_embd, bias=config.bias)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        """[B, T, C] -> [B, T, C]"""
        return self.dropout(self.out(self.activation(self.up(x))))


def squared_relu(x: Tensor) -> Tensor:
    return x.relu() * x


def swiglu(x: Tensor) -> Tensor:
    """One half of the channels gates the other."""
    gate, value = x.chunk(2, dim=-1)
    return F.silu(gate) * value


# Each with the number of channels that it takes to give one.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], int]] = {
    "relu": (torch.relu, 1),
    "relu2": (squared_relu, 1),
    "gelu": (F.gelu, 1),
    "swiglu": (swiglu, 2),
}
