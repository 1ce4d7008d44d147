"""A model made ready for decoding, where a pass is a hundred tiny operations."""

import copy
from typing import TypeVar

import torch
from torch import nn

from gpt_cli.device import choose_precision
from gpt_cli.model.gpt import GPT

LARGE = 2_000_000  # parameters in the blocks, from which decoding is bound by reading them

Module = TypeVar("Module", bound=nn.Module)


def for_decoding(model: GPT, exact: bool = False) -> GPT:
    """The same forward code with less around it. A large model gets bf16 unless `exact`."""
    large = sum(parameter.numel() for parameter in model.blocks.parameters()) >= LARGE
    halve = large and not exact and choose_precision("auto", model.device) == "bf16"
    return _direct(model, torch.bfloat16 if halve else None)


def _direct(module: Module, dtype: torch.dtype | None) -> Module:
    """A shallow copy whose weights and layers are plain attributes.

    nn.Module's lookups and hook checks cost as much as a small layer's arithmetic.
    """
    direct = copy.copy(module)
    for name, weight in module.named_parameters(recurse=False):
        vars(direct)[name] = weight.detach().to(dtype)
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList):
            vars(direct)[name] = [_direct(layer, dtype).forward for layer in child]
        else:
            vars(direct)[name] = _direct(child, dtype).forward
    return direct
