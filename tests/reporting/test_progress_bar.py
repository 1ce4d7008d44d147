"""The progress bar stays live in a terminal or a notebook, and a long run says how long it is."""

import os
import re
import sys
import time
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

import gpt_cli
from gpt_cli import clock
from gpt_cli.reporting import progress_bar
from gpt_cli.reporting.progress_bar import ProgressBar
from tests.samples import TINY, metrics


def test_the_bar_is_drawn_again_without_a_step(monkeypatch):
    drawn = []
    monkeypatch.setattr("tqdm.tqdm.refresh", lambda *_, **__: drawn.append(1))
    with clock.Clock() as watch:
        bar = ProgressBar(0, 10, watch)
        deadline = time.monotonic() + 30
        while len(drawn) < 3 and time.monotonic() < deadline:
            time.sleep(0.05)
        bar.close()
    assert len(drawn) >= 3 and clock.TICK < 1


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
        if news := teller.message_after(step, 5000):
            said[step] = re.search(r"about (.*?)\. ", news)[1]
    assert said == expected


def test_training_prints_one_forecast_of_its_length(train, monkeypatch, capsys):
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
