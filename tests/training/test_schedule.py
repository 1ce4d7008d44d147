"""The learning rate follows its schedule."""

import pytest
import torch

import gpt_cli
from gpt_cli.config.schema import OptimConfig
from gpt_cli.training.schedule import lr_factor


def test_the_learning_rate_rises_holds_and_falls():
    optim = OptimConfig(warmup_steps=2, cooldown=0.5)
    assert [lr_factor(step, 8, optim) for step in range(8)] == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_the_cosine_schedule_is_that_of_torch(train):
    optim = gpt_cli.load(train(optim__schedule="cosine", optim__warmup_steps=0)).config.optim
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=50)
    for step in range(50):
        assert lr_factor(step, 50, optim) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
