"""Swaps a model's layers for faster implementations, which are called kernels.

Only a layer's class changes, so the layer keeps its weights and its name. Training swaps the layers
of its model in place. Inference works on a copy, so that the original is never modified.
"""

import copy
from functools import cache
from typing import TypeVar, cast

import torch
from torch import nn

from gpt_cli.device import device_of
from gpt_cli.kernels import attention, cpu_layers, one_position
from gpt_cli.model.attention import AttentionCore
from gpt_cli.torch_internals import is_hooked, layers_of, shallow_copy

CPU_LAYERS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: cpu_layers.Linear,
    nn.LayerNorm: cpu_layers.LayerNorm,
    nn.Dropout: cpu_layers.Dropout,
    nn.Embedding: cpu_layers.Embedding,
    nn.EmbeddingBag: cpu_layers.EmbeddingBag,
}
PLAIN_CLASSES = {fast: plain for plain, fast in CPU_LAYERS.items()}
PLAIN_CLASSES[attention.AttentionCore] = AttentionCore

Model = TypeVar("Model", bound=nn.Module)


def install_kernels(model: nn.Module, compiled: bool = False) -> None:
    """Replaces the model's layers with their faster versions, in place.

    The basic layers in `CPU_LAYERS` are replaced only in an uncompiled model on a CPU.
    """
    _install(model, CPU_LAYERS if device_of(model).type == "cpu" and not compiled else {})


def has_plain_attention(model: nn.Module) -> bool:
    """Returns whether any attention core of the model runs without its kernel."""
    cores = (layer for layer in model.modules() if isinstance(layer, AttentionCore))
    return any(not isinstance(core, attention.AttentionCore) for core in cores)


def _install(module: nn.Module, replacements: dict[type[nn.Module], type[nn.Module]]) -> None:
    if is_hooked(module):
        return
    if type(module) is AttentionCore:
        if attention.has_original_code(module) and not any(map(is_hooked, module.modules())):
            module.__class__ = attention.AttentionCore
    # Only the exact class is replaced, because a subclass is someone's own code.
    elif type(module) in replacements:
        module.__class__ = replacements[type(module)]
    for layer in module.children():
        _install(layer, replacements)


def plain_copy(model: Model) -> Model:
    """Returns a copy of the model that shares its weights, in eval mode and without kernels.

    A hooked layer is shared instead of copied, because its hook expects the original layer.
    """
    if is_hooked(model):
        return model
    clone = shallow_copy(model)
    clone.__class__ = PLAIN_CLASSES.get(type(model), type(model))
    clone.training = False
    for name, layer in layers_of(model).items():
        setattr(clone, name, plain_copy(layer))
    return cast(Model, clone)


def copy_on(model: Model, device: torch.device) -> Model:
    """Returns a copy of the model on `device`, without kernels and with weights of its own."""
    return copy.deepcopy(plain_copy(model)).to(device)


def fast_copy(model: Model, dtype: torch.dtype | None = None, for_decoding: bool = False) -> Model:
    """Returns a copy in eval mode, with kernels and without nn.Module's overhead for each call.

    In decoding, that overhead costs as much as a small layer's arithmetic. `for_decoding` tunes the
    copy for decoding in fp32. The linear layers' weights are then copied, and no longer follow the
    model's.
    """
    clone = plain_copy(model)
    install_kernels(clone)
    _remove_overhead(clone, dtype, for_decoding)
    return clone


def _remove_overhead(module: nn.Module, dtype: torch.dtype | None, for_decoding: bool) -> None:
    """Makes a module and its layers call `forward` directly and use plain attributes."""
    if is_hooked(module):
        return
    if for_decoding and type(module) is cpu_layers.Linear:
        module.__class__ = cpu_layers.DecodingLinear
    elif for_decoding:
        one_position.install_numpy_version(module)
    if type(module).__call__ is nn.Module.__call__:
        kind: type = type(module)
        module.__class__ = _calling_directly(kind, type(module).forward)
    # A plain attribute is found at once, whereas nn.Module would search three dictionaries.
    attributes = vars(module)
    attributes.update(module.named_buffers(recurse=False))
    for name, weight in module.named_parameters(recurse=False):
        attributes[name] = weight.detach().to(dtype)
    for name, layer in layers_of(module).items():
        attributes[name] = layer
        _remove_overhead(layer, dtype, for_decoding)
    # A weight or bias that is None would be searched for in the same way, so it is stored too.
    if isinstance(module, nn.Linear | nn.LayerNorm):
        attributes.update(weight=module.weight, bias=module.bias)
    if isinstance(module, cpu_layers.DecodingLinear):
        module.prepare()


@cache
def _calling_directly(kind: type, forward: object) -> type[nn.Module]:
    """Returns a subclass of `kind` whose `__call__` is `forward`, which skips the hook checks."""
    return type(kind.__name__, (kind,), {"__call__": forward})
