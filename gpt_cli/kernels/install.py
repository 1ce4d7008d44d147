"""Swapping a model's layers for faster implementations, which are called kernels.

Only a layer's class changes, so the layer keeps its weights and its name.
"""

from torch import nn

from gpt_cli.device import device_of
from gpt_cli.kernels import attention, cpu_layers
from gpt_cli.model.attention import AttentionCore
from gpt_cli.torch_internals import has_hooks

CPU_LAYERS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: cpu_layers.Linear,
    nn.LayerNorm: cpu_layers.LayerNorm,
    nn.Dropout: cpu_layers.Dropout,
    nn.Embedding: cpu_layers.Embedding,
    nn.EmbeddingBag: cpu_layers.EmbeddingBag,
}
PLAIN_CLASSES = {fast: plain for plain, fast in CPU_LAYERS.items()}
PLAIN_CLASSES[attention.AttentionCore] = AttentionCore


def install_kernels(model: nn.Module, compiled: bool = False) -> None:
    """Replaces the model's layers with their faster versions, in place.

    The basic layers in `CPU_LAYERS` are replaced only in an uncompiled model on a CPU.
    """
    _install(model, CPU_LAYERS if device_of(model).type == "cpu" and not compiled else {})


def has_plain_attention(model: nn.Module) -> bool:
    """Returns whether any attention core of the model runs without its kernel."""
    cores = (layer for layer in model.modules() if isinstance(layer, AttentionCore))
    return any(not isinstance(core, attention.AttentionCore) for core in cores)


def is_hooked(module: nn.Module) -> bool:
    """Returns whether the module runs a hook, or has had `forward` replaced on the instance."""
    return has_hooks(module) or "forward" in vars(module)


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
