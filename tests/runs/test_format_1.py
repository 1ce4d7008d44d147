"""Runs that release 0.1.0 wrote still open and resume. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli.runs import checkpoint
from tests.samples import FIXTURES, assert_same_weights, metrics, prose

KINDS = ["folder", "files", "lines", "paragraphs"]  # Only the last has a classic model.


def unpack(name):
    shutil.copytree(FIXTURES / "format-1" / name, "run")
    return json.loads(Path("run/expected.json").read_text())


@pytest.mark.parametrize("name", ["modern", "classic", *KINDS])
def test_a_run_gives_its_stored_logits_and_resumes(name):
    expected = unpack(name)
    model = gpt_cli.load("run", "cpu")
    logits = model.module(torch.tensor([model.encode(expected["text"])]))[0]
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    assert model.header.size.parameters == sum(p.numel() for p in model.module.parameters())
    for steps in (25, 26):
        gpt_cli.train("run/config.yaml", {"train.steps": steps}, resume=True)
    assert [row["step"] for row in metrics("run")] == [10, 20, 25, 26]


@pytest.mark.parametrize("name", KINDS)
def test_a_run_reads_its_text_and_gives_its_stored_loss(name):
    expected = unpack(name)
    score = gpt_cli.load("run", "cpu").evaluate()
    assert score.characters == expected["val_characters"]
    assert score.loss == pytest.approx(expected["val_loss"], abs=1e-5)


def test_a_classic_run_goes_on_as_it_would_have(capsys):
    expected = unpack("paragraphs")
    gpt_cli.train("run/config.yaml", {"train.steps": 25}, resume=True)
    assert "changing train.steps from 20 to 25." in capsys.readouterr().err
    loss = gpt_cli.load("run/last.safetensors", "cpu").evaluate().loss
    assert loss == pytest.approx(expected["val_loss_after_25_steps"], abs=1e-4)


def test_a_learned_table_gives_way_to_counts_when_the_run_goes_on(capsys):
    unpack("modern")
    gpt_cli.train("run/config.yaml", {"train.steps": 25}, resume=True)
    said = capsys.readouterr().err
    assert "from learned vectors to counts" in said and said.count("Ignoring") == 1
    last = gpt_cli.load("run/last.safetensors")
    assert last.config.optim.rewarm_at == 20 and last.module.lookups.table("text").entries.any()
    best = min(row["val_loss"] for row in metrics("run") if "val_loss" in row)
    assert gpt_cli.load("run").evaluate().loss == pytest.approx(best, abs=1e-4)


def test_a_run_with_a_learned_table_can_be_fine_tuned():
    unpack("modern")
    Path("new.txt").write_text(prose(30, seed=7), "utf-8")
    tuned = gpt_cli.train("new.txt", {"train.init_from": "run", "train.steps": 1})
    assert gpt_cli.load(tuned).module.lookups.table("base_text").entries.any()


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("config", ["run/config.yaml", "run/copy.yaml"])
def test_a_config_gives_the_same_text_and_a_classic_run_the_same_weights(name, config):
    unpack(name)
    shutil.copy("run/config.yaml", "run/copy.yaml")
    again = gpt_cli.train(config, {"train.out_dir": "again"})
    old, new = (checkpoint.load(Path(run, "last.safetensors")) for run in ("run", again))
    assert new.header.hashes == old.header.hashes
    if name == "paragraphs":
        torch.testing.assert_close(new.weights, old.weights, atol=1e-3, rtol=0)
    assert_same_weights(again, gpt_cli.train(again / "config.yaml", {"train.out_dir": "third"}))


def test_an_edit_to_a_runs_config_counts_and_its_preset_can_be_changed():
    unpack("modern")
    classic = gpt_cli.train("run/config.yaml", {"train.out_dir": "new", "model.preset": "classic"})
    assert gpt_cli.load(classic).header.size.table_parameters == 0
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("  steps: 20", "  steps: 22"))
    assert metrics(gpt_cli.train(config, resume=True))[-1]["step"] == 22
    assert len(gpt_cli.compare(["run", FIXTURES / "format-1" / "classic"])) == 2
