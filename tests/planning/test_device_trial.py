"""The device trial rejects an imitated accelerator that is slow, wrong or failing."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gpt_cli
from gpt_cli import GptError
from gpt_cli.clock import Clock
from gpt_cli.config.loading import validate
from gpt_cli.data.batches import Batches
from gpt_cli.device import CPU
from gpt_cli.kernels import install
from gpt_cli.model.gpt import GPT
from gpt_cli.model.modern import repeats
from gpt_cli.planning import device_trial, initial_state, plan
from gpt_cli.planning.dry_run import dry_run
from gpt_cli.planning.request import InSweep, read_request
from gpt_cli.training import memory
from gpt_cli.training import run as training_run
from gpt_cli.training.step import Trainer
from tests.accelerator import ACCELERATOR
from tests.samples import ROOT, TINY, assert_same_weights, corpus_from, flags
from tests.training.test_distributed import finish, two_ranks

BUDGET = {
    "train.time": 600,
    "train.steps": 2,
    "train.batch_size": 2,
    "train.sample_length": 0,
    "train.precision": "fp32",
    "model.block_size": 16,
}


class RoundingAsTF32(TorchDispatchMode):
    """Keeps 10 bits of the mantissa of each factor in a matrix product."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.bmm, torch.ops.aten.addmm):
            bits = [(factor.view(torch.int32) + 2**12) & -(2**13) for factor in arguments]
            arguments = [rounded.view(torch.float32) for rounded in bits]
        return operator(*arguments, **(options or {}))


@pytest.fixture
def trained_on(monkeypatch):
    """Lists the device of each run's model."""
    devices = []

    def trainer(model, *arguments):
        devices.append(ACCELERATOR if model.is_accelerated else CPU)
        return Trainer(model, *arguments)

    monkeypatch.setattr(initial_state, "Trainer", trainer)
    return devices


@pytest.mark.parametrize(
    ("fault", "slowdown", "reason"),
    [
        (None, 0.1, None),
        (None, 1.2, None),
        (None, 2, "A step of this model takes 256,000 ms on cpu:1 and 128,000 ms on the CPU."),
        ("wrong", 0.1, "computes this model wrongly"),
        ("wrong gradients", 0.1, "computes this model wrongly: its gradient for"),
        ("not finite", 0.1, "computes this model wrongly: its loss is nan"),
        ("raises", 0.1, "A trial on cpu:1 failed: The operator is not implemented."),
        ("out of memory", 0.1, "Out of memory. Lower"),
    ],
)
def test_auto_takes_only_a_sound_accelerator_and_the_trial_leaves_no_trace(
    train, accelerator, trained_on, capsys, fault, slowdown, reason
):
    accelerator.fault, accelerator.slowdown = fault, slowdown
    settings = {"train__steps": 2, "model__dropout": 0.2}
    random_state = torch.get_rng_state()
    auto = train(train__device="auto", **settings)
    assert torch.equal(torch.get_rng_state(), random_state)
    lines = [line for line in capsys.readouterr().err.splitlines() if "Using the CPU." in line]
    assert trained_on == [CPU if reason else ACCELERATOR]
    assert [reason in line for line in lines] == ([True] if reason else [])
    assert_same_weights(auto, train(**settings))


@pytest.mark.parametrize("fault", ["wrong", "raises"])
def test_a_named_device_is_refused_if_it_is_unsound(train, accelerator, fault):
    accelerator.fault = fault
    with pytest.raises(GptError, match=r"cpu:1 .* pass device cpu"):
        train(train__device="mps", train__out_dir="refused")
    assert not list(Path().rglob("*.safetensors"))


def test_a_named_device_may_be_slow(train, accelerator, trained_on):
    accelerator.slowdown = 100
    train(train__device="mps", train__steps=1)
    assert trained_on == [ACCELERATOR]


@pytest.mark.usefixtures("known_speed")
def test_a_machine_without_an_accelerator_makes_no_trial(train, monkeypatch):
    monkeypatch.setattr("gpt_cli.device.present_devices", lambda: ["cpu"])
    monkeypatch.delattr(plan, "check_device")
    train(train__device="auto", train__time=600, train__steps=1)


def test_a_resumed_run_is_tried_again_unless_it_is_finished(train, accelerator, trained_on):
    run = train(train__device="auto", train__steps=3)
    accelerator.fault, before = "wrong", accelerator.seconds
    train(resume=True, train__out_dir=run, train__device="auto", train__steps=3)
    assert accelerator.seconds == before
    train(resume=True, train__out_dir=run, train__device="auto", train__steps=5)
    assert trained_on == [ACCELERATOR, CPU]


def test_a_run_too_large_for_the_accelerator_takes_the_cpu(
    train, text_file, accelerator, trained_on, monkeypatch
):
    monkeypatch.setattr(memory, "total_memory", lambda device: 2**40 if device == CPU else 1)
    train(train__device="auto", train__steps=1)
    assert trained_on == [CPU]
    dry_run(read_request(text_file, TINY | {"train.device": "auto"}), Clock())


def test_a_fault_in_the_models_code_is_not_blamed_on_the_device(train, accelerator, monkeypatch):
    monkeypatch.setattr(GPT, "forward", lambda *arguments: 1 / 0)
    for budget in ({}, {"train__time": 600}):
        with pytest.raises(ZeroDivisionError):
            train(train__device="mps", **budget)


def planned(run):
    return gpt_cli.load(run, "cpu").config.model


@pytest.mark.parametrize("fault", ["wrong", "raises"])
def test_after_a_fallback_a_budget_buys_the_model_of_the_cpu(
    text_file, accelerator, monkeypatch, fault
):
    monkeypatch.setattr(plan, "measure_speed", lambda on, _: 1e5 if on == CPU else 1e12)
    accelerator.fault = fault
    auto = gpt_cli.train(text_file, BUDGET | {"train.out_dir": "auto"})
    cpu = gpt_cli.train(text_file, BUDGET | {"train.out_dir": "cpu", "train.device": "cpu"})
    assert planned(auto).n_embd == 64  # The accelerator's speed would have bought 128.
    assert_same_weights(auto, cpu)


def test_a_run_of_a_sweep_falls_back_to_the_speed_of_the_cpu(text_file, accelerator):
    widths = []
    for fault in (None, "wrong"):
        accelerator.fault = fault
        request = read_request(text_file, BUDGET | {"train.out_dir": f"run-{fault}"})
        request = replace(request, sweep=InSweep(1e12, cpu_speed=1e5))
        outcome = training_run.train(request, Clock())
        widths.append(planned(outcome.folder).n_embd)
    assert widths == [128, 64]


def test_the_cpu_takes_only_a_part_of_a_large_batch(text_file, accelerator):
    corpus = corpus_from(path=str(text_file))
    config = validate({"data.path": ""} | TINY | {"train.device": "auto"})
    model = GPT(config.model, corpus.vocabulary.characters)
    accelerator.slowdown = 0.01
    device_trial.check_device(ACCELERATOR, model, config, Batches(corpus.train, 16, 256, 0).at(0))
    assert accelerator.most_on_cpu == device_trial.SMALL_BATCH


@pytest.mark.parametrize("preset", ["modern", "classic"])
def test_a_new_model_shows_a_wrong_sort_and_passes_rounding(text_file, monkeypatch, preset):
    corpus = corpus_from(path=str(text_file))
    config = validate({"data.path": "", "model.preset": preset, "model.dropout": 0.2})
    torch.manual_seed(0)
    model = GPT(config.model, corpus.vocabulary.characters)
    batch = Batches(corpus.train, config.window, 2, seed=0).at(0)
    expected = device_trial.compute_results(CPU, model, config, batch)

    def difference():
        found = device_trial.compute_results(CPU, model, config, batch)
        return device_trial.describe_difference(found, expected)

    monkeypatch.setattr(install, "CPU_LAYERS", {})
    with RoundingAsTF32():
        assert difference() is None
    if config.model.repeats:  # This sort reads a transposed tensor as if it were contiguous.
        find = repeats.follower_positions
        monkeypatch.setattr(
            repeats, "follower_positions", lambda x: find(x.mT.contiguous().view(x.shape))
        )
        assert "the CPU's" in difference()


@pytest.mark.posix
def test_one_unsound_accelerator_moves_every_process_to_the_cpu(text_file):
    code = f"""
import os, sys, pytest
sys.path.insert(0, {str(ROOT)!r})
from gpt_cli.__main__ import main
from tests.accelerator import Accelerator
Accelerator("raises" if os.environ["RANK"] == "1" else None).install(pytest.MonkeyPatch())
main()
"""
    settings = flags({"train.device": "auto", "train.time": 600, "train.steps": 3})
    codes, said = finish(two_ranks(text_file, *settings, program=["-c", code]))
    assert codes == [0, 0]
    assert [each.count("Using the CPU.") for each in said] == [1, 0]
