"""Runs that releases 0.2.0 and 0.3.0 wrote still open. Never regenerate these fixtures."""

import json
from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli.runs import checkpoint
from tests.samples import FIXTURES, copy_stored_runs, metrics

RUNS = sorted(path.parent for path in FIXTURES.glob("format-[23]/*/expected.json"))


@pytest.fixture(params=RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def name(request, _work_in_a_scratch_folder):
    copy_stored_runs(request.param.parent.name)
    return request.param.name


@pytest.mark.parametrize("weights", ["best", "last"])
def test_it_gives_its_logits_and_finds_its_text(name, weights):
    expected = json.loads(Path(name, "expected.json").read_text())[weights]
    model = gpt_cli.load(f"{name}/{weights}.safetensors", "cpu")
    logits = model.module(torch.tensor([expected["ids"]]))[0, -3:]
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    score = model.evaluate()
    assert score.characters == expected["val_characters"]
    assert score.loss == pytest.approx(expected["val_loss"], abs=1e-5)


def test_it_resumes_on_the_same_text_and_opens_again(name):
    before = checkpoint.read_header(Path(name, "last.safetensors"))
    steps = before.config.train.steps + 10
    gpt_cli.train(name, {"train.steps": steps}, resume=True)
    assert metrics(name)[-1]["step"] == steps
    assert gpt_cli.load(f"{name}/last.safetensors").corpus.hashes == before.hashes
