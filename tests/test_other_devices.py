"""The branches for devices other than a CPU are tested here without such a device.

On the meta device they show that no number is read. On a disguised CPU they compute real numbers.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

import gpt_cli
from gpt_cli.config.loading import validate
from gpt_cli.data.batches import Windows
from gpt_cli.data.split import Split
from gpt_cli.device import CPU
from gpt_cli.kernels import attention, cpu_layers, install
from gpt_cli.kernels.install import copy_on, fast_copy
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT
from gpt_cli.planning.device_trial import compute_results
from gpt_cli.training import memory, step
from gpt_cli.training.distributed import Ranks
from tests.samples import TINY, metrics, random_model

SETTINGS = [
    {"model.tally": True, "model.ngram_outline": True, "optim.distillation": 0.5},
    {"model.preset": "classic", "model.dropout": 0.1, "optim.name": "adamw"},
]


def on_meta(settings):
    config = validate({"data.path": ""} | TINY | settings)
    return config, GPT(config.model, "abc ()").to("meta")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("settings", SETTINGS)
def test_a_step_never_asks_the_device_for_a_number(settings, precision, monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda device: 2**30)
    monkeypatch.setattr(step, "seed_generators", lambda device, seed: None)
    monkeypatch.setattr(step, "autocast", lambda device, precision: nullcontext())
    config, model = on_meta(settings)
    trainer = step.Trainer(model, config, precision, Ranks())
    batch = Windows(Split(np.arange(100) % 6), np.array([0, 30, 60]), np.array([16, 16, 9]))
    figures = trainer.step(batch, 0, 1.0)
    assert figures.is_meta and figures.shape == (2,) and trainer.unused_parameters == []
    kinds = set(map(type, model.modules()))
    assert attention.AttentionCore in kinds and cpu_layers.Linear not in kinds


@pytest.mark.parametrize("settings", SETTINGS)
def test_cached_decoding_stays_on_the_device(settings):
    model, cache = fast_copy(on_meta(settings)[1]), Cache(16)
    for length in (5, 1, 3):
        logits = model(torch.zeros(2, length, dtype=torch.long, device="meta"), cache, last=1)
    assert logits.shape == (2, 1, 6) and cache.length == 9
    assert all(held.is_meta for held in cache.buffers.values())


def take_the_branches_of_a_gpu(monkeypatch):
    monkeypatch.setattr(install, "CPU_LAYERS", {})
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)


@pytest.mark.parametrize("settings", [{}, {"model.preset": "classic"}, {"model.positions": "rope"}])
def test_a_gpus_branches_give_the_gradients_of_the_cpu(settings, monkeypatch):
    long_windows = {"model.block_size": attention.CHUNK + 44}
    config = validate({"data.path": ""} | TINY | long_windows | settings)
    torch.manual_seed(0)
    model = GPT(config.model, "abc ()")
    ids = np.random.default_rng(0).integers(6, size=500)
    batch = Windows(Split(ids), np.array([0, 310]), np.array([300, 90]))
    expected = compute_results(CPU, model, config, batch)
    take_the_branches_of_a_gpu(monkeypatch)
    found = compute_results(CPU, model, config, batch)
    assert found.loss == pytest.approx(expected.loss, abs=1e-5)
    torch.testing.assert_close(found.gradients, expected.gradients, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("preset", ["modern", "classic"])
def test_a_gpus_branches_train_score_and_sample_as_the_cpu_does(train, preset, monkeypatch):
    def results():
        run = train(model__preset=preset, optim__grad_clip=0.1)
        model = gpt_cli.load(run, "cpu")
        last = metrics(run)[-1]
        losses = last["train_loss"], last["val_loss"], model.evaluate("The cat paints.").loss
        return losses, model.generate(length=40, temperature=0)

    expected_losses, expected_text = results()
    take_the_branches_of_a_gpu(monkeypatch)
    losses, text = results()
    assert losses == pytest.approx(expected_losses, abs=2e-3) and text == expected_text


def test_a_copy_on_another_device_makes_its_own_attention_mask():
    model, ids = random_model(), torch.zeros(2, 5, dtype=torch.long)
    install.install_kernels(model)
    model(ids)
    moved = fast_copy(copy_on(model, torch.device("meta")))
    assert moved(ids.to("meta")).is_meta
    assert moved.blocks[0].attention.core._largest_mask.is_meta
