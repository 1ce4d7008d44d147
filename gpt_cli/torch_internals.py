"""Every use of torch's private names, for which it has no public ones. Each has a test."""

from operator import attrgetter

import torch
from torch import nn
from torch.nn.modules import module as registry

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_own_hooks, _global_hooks = attrgetter(*HOOKS), attrgetter(*("_global" + name for name in HOOKS))


def has_hooks(module: nn.Module) -> bool:
    """Whether calling this module runs a hook: its own, or one registered for all modules."""
    return any(_own_hooks(module)) or any(_global_hooks(registry))


def shallow_copy(module: nn.Module) -> nn.Module:
    """Shares the tensors and layers. Replacing one, or adding a hook, leaves the original alone."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module))
    for name, value in vars(module).items():
        if name in ("_modules", "_parameters") or "hooks" in name:
            vars(twin)[name] = value.copy() if isinstance(value, dict) else value
    return twin


def layers_of(module: nn.Module) -> dict[str, nn.Module]:
    """Unlike named_children, lists a layer under each name that it has."""
    return {name: layer for name, layer in module._modules.items() if layer is not None}


def onednn_uses_bf16() -> bool:
    """oneDNN does the products, and may have been told to use less than the CPU has."""
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
