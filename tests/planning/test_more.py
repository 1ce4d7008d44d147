"""`--more` trains a finished run for longer, and never loses its best weights."""

import shutil
from pathlib import Path

import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.reporting.verdict import verdict
from tests.samples import events, gpt, invented_names, metrics, prose

pytestmark = pytest.mark.usefixtures("known_speed")


@pytest.fixture
def words():
    Path("words.txt").write_text(" ".join(invented_names(400) * 2 + invented_names(3000, seed=1)))
    return "words.txt"


def test_more_warms_up_again_and_ends_lower(train, words):
    run = train(words, train__steps=20, train__batch_size=32)
    before, chosen = gpt_cli.load(run), gpt_cli.load(run).config.optim
    assert gpt_cli.train(run, more="10m") == run  # the text ends it long before that
    after = gpt_cli.load(run)
    assert after.header.hashes == before.header.hashes and after.config.optim.rewarm_at == 20
    assert after.progress.val_loss < before.progress.val_loss - 0.015
    assert after.config.optim.weight_decay != chosen.weight_decay
    lr_at = {event.step: event.value for event in events(run).Scalars("optim/learning_rate")}
    assert lr_at[20] < 0.1 * lr_at[30] and lr_at[max(lr_at)] < 0.1 * lr_at[30]

    files = {file: file.read_bytes() for file in run.glob("*.*")}
    assert "would only overfit" in gpt("train", run, "--more", "1m", code=1).stderr
    assert files == {file: file.read_bytes() for file in run.glob("*.*")}


@pytest.mark.usefixtures("step_clock")
def test_more_never_loses_the_best(run):
    shutil.copytree(run, "run")
    best = Path("run/best.safetensors").read_bytes()
    gpt_cli.train("run", {"optim.lr": 0.3, "optim.cooldown": 0}, more=2)
    assert metrics("run")[-1]["step"] > 120 and Path("run/best.safetensors").read_bytes() == best
    assert not verdict(Path("run")).startswith("Still improving")


def test_more_needs_a_run_and_no_other_length(run):
    Path("a.txt").write_text(prose(), "utf-8")
    for arguments, message in [
        (("a.txt", {"train.out_dir": "new"}), "no run in new"),
        ((run, {"train.steps": 5}), "cannot be combined with train.time"),
    ]:
        with pytest.raises(GptError, match=message):
            gpt_cli.train(*arguments, more="1m")
    with pytest.raises(GptError, match="more should be a duration"):
        gpt_cli.train(run, more="soon")
