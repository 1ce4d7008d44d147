"""Runs that release 0.2.0 wrote. The fixtures are its own output: never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli.runs import checkpoint
from tests.samples import FIXTURES, metrics

RUNS = sorted(path.parent.name for path in FIXTURES.glob("format-2/*/expected.json"))


@pytest.fixture(autouse=True)
def _unpack(_work_in_a_scratch_folder):
    """The runs name their texts by absolute paths, for which the fixtures hold a placeholder."""
    shutil.copytree(FIXTURES / "format-2", ".", dirs_exist_ok=True)
    for file in [*Path().glob("*/config.yaml"), *Path().glob("*/run.json")]:
        settings = file.read_text("utf-8").replace("FIXTURE_FOLDER", Path.cwd().as_posix())
        file.write_text(settings, "utf-8")


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("weights", ["best", "last"])
def test_it_gives_its_logits_and_finds_its_text(name, weights):
    expected = json.loads(Path(name, "expected.json").read_text())[weights]
    model = gpt_cli.load(f"{name}/{weights}.safetensors", "cpu")
    logits = model.module(torch.tensor([expected["ids"]]))[0, -3:]
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    score = model.evaluate()
    assert score.characters == expected["val_characters"]
    assert score.loss == pytest.approx(expected["val_loss"], abs=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_it_resumes_on_the_same_text_and_opens_again(name):
    before = checkpoint.read_header(Path(name, "last.safetensors"))
    steps = before.config.train.steps + 10
    gpt_cli.train(name, {"train.steps": steps}, resume=True)
    assert metrics(name)[-1]["step"] == steps
    assert gpt_cli.load(f"{name}/last.safetensors").corpus.hashes == before.hashes


def test_a_fine_tuned_run_finds_the_text_of_its_base():
    hashes = [corpus.hashes for corpus in gpt_cli.load("fine-tuned").corpora]
    assert hashes == [gpt_cli.load(run).header.hashes for run in ("fine-tuned", "finished")]


@pytest.mark.parametrize("config", ["classic/config.yaml", "copy.yaml"])
def test_a_classic_run_repeats_from_its_config(config):
    shutil.copy("classic/config.yaml", "copy.yaml")
    again = gpt_cli.train(config, {"train.out_dir": "again"})
    old, new = (checkpoint.load(Path(run, "last.safetensors")) for run in ("classic", again))
    assert new.header.hashes == old.header.hashes
    torch.testing.assert_close(new.weights, old.weights, atol=1e-4, rtol=0)
