"""Runs that releases 0.2.0 and 0.3.0 wrote still open. Never regenerate these fixtures."""

import json
from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli.runs import checkpoint
from gpt_cli.runs.legacy.migrations import migrate_row
from tests.samples import FIXTURES, copy_stored_runs, metrics

RUNS = sorted(path.parent for path in FIXTURES.glob("format-[23]/*/expected.json"))


@pytest.fixture(params=RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def name(request, _work_in_a_scratch_folder):
    copy_stored_runs(request.param.parent.name)
    return request.param.name


@pytest.mark.parametrize("weights", ["best", "last"])
def test_a_run_gives_its_stored_logits_and_finds_its_text(name, weights):
    expected = json.loads(Path(name, "expected.json").read_text())[weights]
    model = gpt_cli.load(f"{name}/{weights}.safetensors", "cpu")
    logits = model.module(torch.tensor([expected["ids"]]))[0, -3:]
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    score = model.evaluate()
    assert score.characters == expected["val_characters"]
    assert score.loss == pytest.approx(expected["val_loss"], abs=1e-5)


def test_a_run_resumes_on_the_same_text_and_opens_again(name):
    before = checkpoint.read_header(Path(name, "last.safetensors"))
    steps = before.config.train.steps + 10
    gpt_cli.train(name, {"train.steps": steps}, resume=True)
    assert metrics(name)[-1]["step"] == steps
    assert gpt_cli.load(f"{name}/last.safetensors").corpus.hashes == before.hashes


def test_old_metrics_follow_a_change_of_batch_size():
    rows = [{"step": 10, "epochs": 0.1}, {"step": 20, "epochs": 0.5}]
    progress = {"step": 20, "epochs": 0.5, "characters": 5000}
    first, last = (migrate_row(row, progress) for row in rows)
    assert first["characters"] == pytest.approx(1000, abs=5) and last["characters"] == 5000
