"""Sets the initial weights of a few layers. The rest keep those that they were built with."""

import torch
from torch import nn

from gpt_cli.config.schema import ModelConfig

# If a layer at exactly zero were multiplied by a gate at zero, neither would ever get a gradient.
NEARLY_ZERO = 1e-20


@torch.no_grad()
def initialise(model: nn.Module, config: ModelConfig) -> None:
    """Makes each block start by returning its input, and the head by guessing uniformly."""
    # Without residual connections, a sublayer that starts at zero would let nothing through.
    start_at_zero = ("out", "head") if config.residual else ("head",)
    for path, layer in model.named_modules():
        name = path.split(".")[-1]
        if isinstance(layer, nn.Embedding) and config.small_embeddings:
            layer.weight.normal_(std=0.05)
        if isinstance(layer, nn.Linear) and name in start_at_zero:
            layer.weight.mul_(NEARLY_ZERO)
        if isinstance(layer, nn.Linear) and name in ("up", "out") and layer.bias is not None:
            layer.bias.zero_()
