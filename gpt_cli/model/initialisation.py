"""First weights. A layer that is not named here keeps PyTorch's, or its own."""

import torch
from torch import nn

from gpt_cli.config.schema import ModelConfig

# Not zero itself: behind a gate that also starts at zero, neither would ever get a gradient.
NEARLY_ZERO = 1e-20


@torch.no_grad()
def initialise(model: nn.Module, config: ModelConfig) -> None:
    """Blocks start by passing the stream on unchanged, and the head by guessing uniformly."""
    for name, layer in model.named_modules():
        name = name.rpartition(".")[2]
        if isinstance(layer, nn.Embedding) and config.small_embeddings:
            layer.weight.normal_(std=0.05)
        if isinstance(layer, nn.Linear) and name in ("out", "head"):
            layer.weight.mul_(NEARLY_ZERO)
        if isinstance(layer, nn.Linear) and name in ("up", "out") and layer.bias is not None:
            layer.bias.zero_()
