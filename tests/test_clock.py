"""A run's clock leaves out the time for which its process was paused."""

import signal
import time

import pytest

from gpt_cli import clock
from tests.samples import flags, metrics, start, wait_for_step


def test_the_clock_leaves_out_a_pause(monkeypatch):
    times = iter([0, 0.2, 0.2, 500, 500.3])
    monkeypatch.setattr(clock.time, "monotonic", lambda: next(times))
    watch = clock.Clock()
    assert [watch.now() for _ in range(4)] == pytest.approx([0.2, 0.2, 0.45, 0.75])


@pytest.mark.posix
def test_a_paused_run_keeps_its_budget_and_its_cool_down(text_file):
    settings = flags({"train.steps": 10**6, "train.time": 600})
    process = start("train", text_file, "--out", "run", *settings)
    wait_for_step(process, "run", 10)
    began = time.monotonic()
    process.send_signal(signal.SIGSTOP)
    time.sleep(2.5)
    process.send_signal(signal.SIGCONT)
    wait_for_step(process, "run", 30)
    process.terminate()
    process.communicate(timeout=90)
    rows = metrics("run")
    assert rows[-1]["seconds"] - rows[0]["seconds"] < time.monotonic() - began - 2
