"""The private parts of torch that the package uses still behave as it expects."""

import os
import platform
import subprocess
import sys

import pytest
from torch import nn

from gpt_cli import torch_internals


@pytest.mark.parametrize(
    "register",
    [
        nn.Module.register_forward_hook,
        nn.Module.register_forward_pre_hook,
        nn.Module.register_full_backward_hook,
        nn.Module.register_full_backward_pre_hook,
        lambda _, hook: nn.modules.module.register_module_forward_hook(hook),
    ],
)
def test_every_kind_of_hook_is_seen(register):
    layer = nn.Linear(2, 2)
    with register(layer, print):
        assert torch_internals.is_hooked(layer)
    assert not torch_internals.is_hooked(layer)


def test_a_shallow_copy_shares_its_layers_but_no_later_change():
    layer = nn.Linear(2, 2)
    model = nn.Sequential(layer, layer)
    clone = torch_internals.shallow_copy(model)
    assert torch_internals.layers_of(clone) == {"0": layer, "1": layer}
    clone[1] = nn.ReLU()
    clone.register_forward_hook(print)
    assert model[1] is layer is clone[0] and not torch_internals.is_hooked(model)


def test_onednn_reports_no_bf16_when_it_is_limited_to_avx2():
    code = "from gpt_cli.torch_internals import onednn_uses_bf16 as ask; print(ask())"
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    answer = subprocess.check_output([sys.executable, "-c", code], env=capped, text=True)
    assert answer == "False\n" or platform.machine() not in ("x86_64", "AMD64")
