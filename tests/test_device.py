"""The choice of device and precision, on pretended hardware."""

import pytest
import torch

from gpt_cli import GptError, device
from gpt_cli.config.loading import validate
from gpt_cli.training import decision


@pytest.fixture
def hardware(monkeypatch):
    def hardware(free=(), mps=False, driver=True):
        def memory(name):
            if (amount := free[torch.device(name).index]) is None:
                raise RuntimeError("CUDA error: out of memory")
            return amount, 100

        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(free) and driver)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free))
        monkeypatch.setattr(torch.cuda, "mem_get_info", memory)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return hardware


@pytest.mark.parametrize(
    ("free", "mps", "name", "rank", "expected"),
    [
        ((), False, "auto", None, "cpu"),
        ((), True, "auto", None, "mps"),
        ((), True, "auto", 1, "cpu"),
        ((5,), True, "auto", None, "cuda:0"),
        ((5, 9, 7), False, "auto", None, "cuda:1"),
        ((None, 1), False, "cuda", None, "cuda:1"),
        ((5, 9), False, "cuda:0", None, "cuda:0"),
        ((5, 9), False, "auto", 0, "cuda:0"),
        ((5, 9), False, "cpu", None, "cpu"),
    ],
)
def test_device_choice(hardware, free, mps, name, rank, expected):
    hardware(free, mps)
    assert str(device.choose_device(name, rank)) == expected


@pytest.mark.parametrize(
    ("free", "name", "rank", "present"),
    [
        ((), "cuda", None, "cpu"),
        ((1,), "mps", None, "cuda:0, cpu"),
        ((1,), "auto", 1, "cuda:0, cpu"),
    ],
)
def test_an_absent_device_lists_those_present(hardware, free, name, rank, present):
    hardware(free)
    with pytest.raises(GptError, match=f"Present: {present}"):
        device.choose_device(name, rank)


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((6, 1), "fp32"), ((7, 5), "fp16"), ((8, 0), "bf16"), ((12, 0), "bf16")],
)
def test_gpu_precision(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert device.choose_precision("auto", torch.device("cuda:0")) == expected
    assert device.choose_precision("fp32", torch.device("cuda:0")) == "fp32"


@pytest.mark.parametrize(
    ("has", "allowed", "expected"),
    [("avx2", True, "fp32"), ("avx512_bf16", True, "bf16"), ("amx_bf16", False, "fp32")],
)
def test_cpu_precision(monkeypatch, has, allowed, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {has: True})
    monkeypatch.setattr(device, "onednn_uses_bf16", lambda: allowed)
    assert device.choose_precision("auto", torch.device("cpu")) == expected


def test_auto_compiles_only_long_runs_on_cuda(monkeypatch):
    monkeypatch.setattr(decision.importlib.util, "find_spec", lambda name: name)
    config = validate({"data.path": "x"})
    cases = [("cpu", 1e18), ("mps", 1e18), ("cuda", 1e9), ("cuda", 1e18)]
    found = [decision.compiles(config, torch.device(name), cost) for name, cost in cases]
    assert found == [False, False, False, True]


def test_a_gpu_with_too_old_a_driver_is_passed_over(hardware):
    hardware(free=(5,), driver=False)
    assert device.choose_device("auto").type == "cpu"


def test_processes_cannot_share_one_gpu(hardware):
    hardware(free=(5, 5))
    with pytest.raises(GptError, match="cannot share cuda:0"):
        device.choose_device("cuda:0", local_rank=1)
