"""The device and the precision are chosen to suit the hardware, which these tests imitate."""

import pytest
import torch

from gpt_cli import GptError, device
from gpt_cli.planning.device_trial import choose_common_device
from gpt_cli.training.distributed import Ranks


@pytest.fixture
def hardware(monkeypatch):
    def hardware(free=(), mps=False, driver=True, too_old=False):
        def ones(size, device):
            if too_old:
                raise RuntimeError("CUDA error: no kernel image is available\nFor debugging...")
            return torch.zeros(size)

        monkeypatch.setattr(torch, "ones", ones)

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
def test_the_device_follows_the_name_the_rank_and_the_free_memory(
    hardware, free, mps, name, rank, expected
):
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
    with pytest.raises(GptError, match=f"Choose from: {present}"):
        device.choose_device(name, rank)


@pytest.mark.parametrize(
    ("capability", "name", "expected"),
    [
        ((6, 1), "GeForce GTX 1080", "fp32"),
        ((7, 5), "GeForce GTX 1660 Ti", "fp32"),
        ((7, 5), "NVIDIA T600", "fp32"),
        ((7, 5), "Tesla T4", "fp16"),
        ((8, 0), "A100", "bf16"),
        ((12, 0), "GeForce RTX 5090", "bf16"),
    ],
)
def test_the_precision_on_a_gpu_follows_its_model_unless_it_is_set(
    monkeypatch, capability, name, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert device.choose_precision("auto", torch.device("cuda:0")) == expected
    assert device.choose_precision("fp32", torch.device("cuda:0")) == "fp32"


@pytest.mark.parametrize(
    ("has", "allowed", "expected"),
    [("avx2", True, "fp32"), ("avx512_bf16", True, "bf16"), ("amx_bf16", False, "fp32")],
)
def test_a_cpu_gets_bf16_only_if_it_has_the_instructions_and_may_use_them(
    monkeypatch, has, allowed, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {has: True})
    monkeypatch.setattr(device, "onednn_uses_bf16", lambda: allowed)
    assert device.choose_precision("auto", torch.device("cpu")) == expected


def test_a_gpu_with_too_old_a_driver_is_passed_over(hardware):
    hardware(free=(5,), driver=False)
    assert device.choose_device("auto").type == "cpu"


def test_processes_cannot_share_one_gpu(hardware):
    hardware(free=(5, 5))
    with pytest.raises(GptError, match="cannot share cuda:0"):
        device.choose_device("cuda:0", local_rank=1)


def test_a_card_too_old_for_the_kernels_is_passed_over(hardware, capsys):
    hardware(free=(5,), too_old=True)
    assert choose_common_device("auto", Ranks()).type == "cpu"
    assert "no kernel" in capsys.readouterr().err
    with pytest.raises(GptError, match="on cuda:0 failed"):
        choose_common_device("cuda", Ranks())


def test_the_generator_of_an_apple_gpu_is_restored(monkeypatch):
    restored = []
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda _: "before")
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, _: restored.append(state))
    with device.keeping_random_state(torch.device("mps")):
        assert restored == []
    assert restored == ["before"]


def test_a_run_says_why_it_leaves_a_gpu_idle(train, monkeypatch, capsys):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(device.shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    train(train__device="auto")
    assert "built for CPUs only" in capsys.readouterr().err
    train(train__device="cpu")
    assert "GPU" not in capsys.readouterr().err
