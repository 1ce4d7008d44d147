"""What each head attends to, for looking at."""

import torch
from torch import Tensor

from gpt_cli.model.attention import Attention
from gpt_cli.model.gpt import GPT


@torch.inference_mode()
def attention_maps(model: GPT, ids: Tensor) -> list[Tensor]:
    """For one window of ids [1, T], each layer's attention weights [H, T, T]."""
    maps = []

    def record(attention: Attention, arguments: tuple[Tensor, ...]) -> None:
        x, mask, _ = arguments
        q, k, _ = attention.heads(x)
        maps.append(attention.weights(q, k, mask)[0])

    layers = [module for module in model.modules() if isinstance(module, Attention)]
    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    try:
        model(ids)
    finally:
        for hook in hooks:
            hook.remove()
    return maps
