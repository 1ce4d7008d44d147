"""Records the attention weights of each head, so that they can be displayed."""

import torch
from torch import Tensor, nn

from gpt_cli.kernels.inference_copy import plain_copy
from gpt_cli.model.attention import AttentionCore
from gpt_cli.model.gpt import GPT


@torch.inference_mode()
def attention_maps(model: GPT, ids: Tensor) -> list[Tensor]:
    """Returns each layer's attention weights [H, T, T] for one window of ids [1, T]."""
    maps = []

    def record(softmax: nn.Module, scores: object, weights: Tensor) -> None:
        maps.append(weights[0])

    model = plain_copy(model)
    cores = [module for module in model.modules() if isinstance(module, AttentionCore)]
    hooks = [core.softmax.register_forward_hook(record) for core in cores]
    try:
        model(ids)
    finally:
        for hook in hooks:
            hook.remove()
    return maps
