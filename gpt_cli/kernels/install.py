"""Putting the fast routes into a model, by changing the class of each layer that has one."""

from torch import nn

from gpt_cli.device import device_of
from gpt_cli.kernels import attention, leaves
from gpt_cli.model.attention import AttentionCore
from gpt_cli.torch_internals import has_hooks

CPU_LEAVES: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: leaves.Linear,
    nn.Dropout: leaves.Dropout,
    nn.LayerNorm: leaves.LayerNorm,
    nn.Embedding: leaves.Embedding,
    nn.EmbeddingBag: leaves.EmbeddingBag,
}
PLAIN = {fast: plain for plain, fast in CPU_LEAVES.items()}
PLAIN[attention.AttentionCore] = AttentionCore


def install_kernels(model: nn.Module, compiled: bool = False) -> None:
    """The fast leaves are for an uncompiled model on a CPU."""
    _install(model, CPU_LEAVES if device_of(model).type == "cpu" and not compiled else {})


def has_plain_attention(model: nn.Module) -> bool:
    cores = (layer for layer in model.modules() if isinstance(layer, AttentionCore))
    return any(not isinstance(core, attention.AttentionCore) for core in cores)


def is_watched(module: nn.Module) -> bool:
    """Whether someone has hooked this very module, or given it another forward."""
    return has_hooks(module) or "forward" in vars(module)


def _install(module: nn.Module, routes: dict[type[nn.Module], type[nn.Module]]) -> None:
    if is_watched(module):
        return
    if type(module) is AttentionCore:
        if attention.is_unedited(module) and not any(map(is_watched, module.modules())):
            module.__class__ = attention.AttentionCore
    elif type(module) in routes:  # the exact class: a subclass is someone's own code
        module.__class__ = routes[type(module)]
    for layer in module.children():
        _install(layer, routes)
