"""Holds every use of torch's private names, because any release of torch may change them."""

from operator import attrgetter

import torch
from torch import nn
from torch.nn.modules import module as registry

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_own_hooks = attrgetter(*HOOKS)
_global_hooks = attrgetter(*("_global" + name for name in HOOKS))


def is_hooked(module: nn.Module) -> bool:
    """Returns whether calling the module runs a hook, or a `forward` that was set on the instance.

    A hook is a callback, which may be registered on this module or on all modules.
    """
    return any(_own_hooks(module)) or any(_global_hooks(registry)) or "forward" in vars(module)


def shallow_copy(module: nn.Module) -> nn.Module:
    """Returns a copy of the module that shares its tensors and layers.

    Replacing a parameter or a layer of the copy, or adding a hook to it, leaves the original alone.
    """
    clone = object.__new__(type(module))
    vars(clone).update(vars(module))
    for name, value in vars(module).items():
        if name in ("_modules", "_parameters") or "hooks" in name:
            vars(clone)[name] = value.copy() if isinstance(value, dict) else value
    return clone


def layers_of(module: nn.Module) -> dict[str, nn.Module]:
    """Returns the child layers by name. `named_children` would skip a layer's second name."""
    return {name: layer for name, layer in module._modules.items() if layer is not None}


def onednn_uses_bf16() -> bool:
    """Returns whether oneDNN, torch's library for matrix products on a CPU, can use bfloat16.

    It may have been configured to use fewer instruction sets than the CPU has.
    """
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
