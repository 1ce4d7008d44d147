"""What a course needs: its two configs, word of a long run, and notebooks."""

import os
import re
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

import gpt_cli
from gpt_cli.planning.request import read_request
from gpt_cli.reporting import forecast
from tests.samples import ROOT, TINY, metrics


def test_the_bigram_model_sees_one_character(text_file):
    run = gpt_cli.train(ROOT / "configs/bigram.yaml", {"data.path": text_file, "train.steps": 20})
    model = gpt_cli.load(run)
    assert model.inspect("The c").next == model.inspect("Our c").next != model.inspect("The r").next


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
    teller = forecast.Forecast(0, lambda: now[0])
    for step in range(1, 5001):
        now[0] += later if step > 1 else first
        if news := teller.news(step, 5000):
            said[step] = re.search(r"about (.*?)\. ", news)[1]
    assert said == expected


def test_training_gives_that_forecast(train, monkeypatch, capsys):
    monkeypatch.setattr(forecast, "TRIAL", 0)
    monkeypatch.setattr(forecast, "LONG", 0)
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
