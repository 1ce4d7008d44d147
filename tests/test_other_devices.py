"""The branches for devices other than a CPU, on the meta device: they run, though on no numbers."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from gpt_cli.config.loading import validate
from gpt_cli.data.batches import Windows
from gpt_cli.kernels import attention, leaves
from gpt_cli.kernels.inference_copy import fast_copy
from gpt_cli.model.cache import Cache
from gpt_cli.model.gpt import GPT
from gpt_cli.training import memory, step
from gpt_cli.training.ranks import Ranks
from tests.samples import TINY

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
    batch = Windows(np.arange(100) % 6, np.array([0, 30, 60]), np.array([16, 16, 9]))
    figures = trainer.step(batch, 0, 1.0)
    assert figures.is_meta and figures.shape == (2,) and trainer.unused == []
    kinds = set(map(type, model.modules()))
    assert attention.AttentionCore in kinds and leaves.Linear not in kinds


@pytest.mark.parametrize("settings", SETTINGS)
def test_cached_decoding_stays_on_the_device(settings):
    model, cache = fast_copy(on_meta(settings)[1]), Cache(16)
    for length in (5, 1, 3):
        logits = model(torch.zeros(2, length, dtype=torch.long, device="meta"), cache, last=1)
    assert logits.shape == (2, 1, 6) and cache.length == 9
    assert all(held.is_meta for held in cache.buffers.values())
