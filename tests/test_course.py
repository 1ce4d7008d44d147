"""What a course needs: its two configs, word of a long run, and notebooks."""

import itertools
import math
import os
import re
import statistics
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from jupyter_client.manager import start_new_kernel

import gpt_cli
from gpt_cli import GptError
from gpt_cli.planning.request import read_request
from gpt_cli.reporting import progress_bar
from gpt_cli.training.schedule import lr_factor
from tests.samples import ROOT, TINY, metrics, random_model


def test_the_bigram_model_sees_one_character_and_learns_what_counting_pairs_gives(text_file):
    settings = {"data.path": text_file, "train.batch_size": 2, "train.sample_length": 0}
    model = gpt_cli.load(gpt_cli.train(ROOT / "configs/bigram.yaml", settings))
    logits = model.module(torch.tensor([model.encode("cat. c")]))[0]
    torch.testing.assert_close(logits[0], logits[-1])  # Neither context nor position matters.

    train, val = (model.decode(side.ids) for side in (model.corpus.train, model.corpus.val))
    pairs, firsts = Counter(itertools.pairwise(train)), Counter(train[:-1])
    losses = [-math.log(pairs[pair] / firsts[pair[0]]) for pair in itertools.pairwise(val)]
    assert model.evaluate().loss == pytest.approx(statistics.mean(losses), abs=0.01)


@pytest.mark.parametrize("norm_position", ["pre", "post", "none"])
@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize("ff_ratio", [0, 2])
def test_a_block_does_without_the_parts_that_are_turned_off(norm_position, residual, ff_ratio):
    settings = {"norm_position": norm_position, "residual": residual, "ff_ratio": ff_ratio}
    model = random_model(preset="classic", n_layer=1, **settings)
    block, x = model.blocks[0], torch.randn(2, 5, 16)
    sublayers = [(block.attention, block.norm1)]
    sublayers += [(block.feed_forward, block.norm2)] if ff_ratio else []
    expected = x
    for sublayer, norm in sublayers:
        output = sublayer(norm(expected) if norm_position == "pre" else expected)
        expected = expected * residual + output
        expected = norm(expected) if norm_position == "post" else expected
    torch.testing.assert_close(block(x), expected)

    names = " ".join(dict(model.named_parameters()))
    assert ("norm" in names) == (norm_position != "none")
    assert ("feed_forward" in names) == (ff_ratio > 0)
    model(torch.randint(11, (2, 12))).sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_a_lone_attention_head_learns_and_samples(train):
    alone = {"model__ff_ratio": 0, "model__residual": False, "model__norm_position": "none"}
    run = train(model__preset="classic", model__n_layer=1, train__steps=80, **alone)
    model = gpt_cli.load(run)
    assert model.progress.val_loss < model.progress.frequency_loss - 0.5
    assert len(model.generate(length=40)[0]) == 40
    with pytest.raises(GptError, match=r"model\.residual: False, model\.norm_position: none"):
        gpt_cli.export(run, "hf", "out")


def test_the_cosine_schedule_is_that_of_torch(train):
    optim = gpt_cli.load(train(optim__schedule="cosine", optim__warmup_steps=0)).config.optim
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=50)
    for step in range(50):
        assert lr_factor(step, 50, optim) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


def test_the_lecture_config():
    settings = read_request(ROOT / "configs/lecture.yaml", {}).file
    stated = [value for key, value in settings.items() if not key.startswith("data.")]
    assert stated == ["classic", 6, 6, 384, 256, 0.2, "adamw", 3e-4, 5000, 64]


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (9, 2, {3: "2.8 hours"}),
        (60, 60, {1: "3 days"}),
        (5, 0.125, {25: "10 minutes"}),
        (5, 0.01, {}),
    ],
)
def test_a_long_run_says_how_long_once_and_early(first, later, expected):
    now, said = [0], {}
    teller = progress_bar.Forecast(0, lambda: now[0])
    for step in range(1, 5001):
        now[0] += later if step > 1 else first
        if news := teller.news(step, 5000):
            said[step] = re.search(r"about (.*?)\. ", news)[1]
    assert said == expected


def test_training_gives_that_forecast(train, monkeypatch, capsys):
    monkeypatch.setattr(progress_bar, "FORECAST_AFTER", 0)
    monkeypatch.setattr(progress_bar, "LONG_RUN", 0)
    train()
    assert capsys.readouterr().err.count("12 steps will take about") == 1


def test_a_notebook_shows_one_live_bar_and_an_interrupt_saves(text_file, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(Path.cwd() / name))
    kernel, client = start_new_kernel()
    shown, errors = "", []
    try:
        settings = TINY | {"train.steps": 10**6, "train.out_dir": "run"}
        client.execute(f"import gpt_cli; gpt_cli.train({str(text_file)!r}, {settings})")
        interrupted = False
        while not errors:
            content = client.get_iopub_msg(timeout=60)["content"]
            shown += content.get("text", "")
            errors += content.get("traceback", [])
            if not interrupted and len(set(re.findall(r"step (\d+)/1000000, loss", shown))) > 2:
                kernel.interrupt_kernel()
                interrupted = True
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    bars = [line for line in shown.split("\n") if "/1000000" in line.rpartition("\r")[2]]
    assert len(bars) == 1 and bars[0].count("\r") > 2
    step = gpt_cli.load("run/last.safetensors").progress.step
    assert step == metrics("run")[-1]["step"] > 0
    assert len(errors) == 1 and errors[0].startswith(f"Stopped and saved at step {step:,}")
