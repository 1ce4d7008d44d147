"""Trains, resumes, samples and exports with the edited package in the working folder.

tests/model/test_edits.py runs this script once for each documented edit.
"""

import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import gpt_cli
from gpt_cli.cli.info import info
from gpt_cli.training.step import Trainer
from tests.samples import QUICK_TO_EXPORT, TINY, assert_same_weights, metrics

assert Path(gpt_cli.__file__).is_relative_to(Path.cwd())
text, edit = sys.argv[1:]
settings = TINY | {"train.steps": 20, "train.sample_length": 9}
settings |= {"optim.name": "radam", "optim.lr": 0.1} if edit == "optimiser" else {}
settings |= {"model.n_layer": 1}
settings |= QUICK_TO_EXPORT if edit == "tied head" else {}
settings |= {"optim.weight_decay": 0}  # so that only a gradient can move a weight


def train(folder, **changes):
    return gpt_cli.train(text, settings | {"train.out_dir": folder} | changes)


model = gpt_cli.load(train("straight"), "cpu")
assert metrics("straight")[-1]["val_loss"] < 2
first = gpt_cli.load(train("first", **{"train.steps": 0}), "cpu").module
for name, weight in model.module.named_parameters():
    assert (weight - first.get_parameter(name)).abs().max() > 1e-3, name
if edit == "tied head":
    assert model.module.head.weight is model.module.embedding.characters.weight

real_step = Trainer.step


def interrupted_step(self, batch, step, lr_factor):
    if step == 8:
        signal.raise_signal(signal.SIGINT)
    return real_step(self, batch, step, lr_factor)


Trainer.step = interrupted_step
with suppress(gpt_cli.Interrupted):
    train("resumed")
assert metrics("resumed")[-1]["step"] == 9
assert_same_weights("straight", gpt_cli.train("resumed/config.yaml", resume=True))

ids = model.encode("The")
for _ in range(13):
    ids.append(int(model.module(torch.tensor([ids]))[0, -1].argmax()))
assert model.generate("The", length=13, temperature=0) == [model.decode(ids)]
assert abs(model.evaluate().loss - model.progress.val_loss) < 1e-3
size = model.header.size
assert size.table_parameters == model.module.lookups.table("text").entries.numel()
assert size.outside_table == sum(p.numel() for p in model.module.parameters())
info(Path("straight"))

if edit == "tied head":  # An export is slow, and shared weights are the hardest case for it.
    import onnxruntime

    session = onnxruntime.InferenceSession(gpt_cli.export("straight", "onnx", "out") / "model.onnx")
    (logits,) = session.run(["logits"], {"input_ids": np.array([ids])})
    np.testing.assert_allclose(logits, model.module(torch.tensor([ids])).detach(), atol=1e-3)
