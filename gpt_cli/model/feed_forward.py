"""The feed-forward layer is a small two-layer network that works on each position by itself."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpt_cli.config.schema import ModelConfig


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        hidden = config.ff_ratio * config.n_embd
        self.activation = ACTIVATIONS[config.activation]
        self.up = nn.Linear(config.n_embd, hidden, bias=config.bias)
        gated = config.activation == "swiglu"  # SwiGLU multiplies two projections of the input.
        self.gate = nn.Linear(config.n_embd, hidden, bias=config.bias) if gated else None
        self.out = nn.Linear(hidden, config.n_embd, bias=config.bias)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        """Transforms each position of x [B, T, C] by itself, and keeps the shape."""
        hidden = self.activation(self.up(x))
        if self.gate is not None:
            hidden = hidden * self.gate(x)
        return self.dropout(self.out(hidden))


def squared_relu(x: Tensor) -> Tensor:
    return x.relu() * x  # This equals relu(x) ** 2.


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "relu2": squared_relu,
    "gelu": F.gelu,
    "swiglu": F.silu,
}
