"""A run with a time budget ends on time, and can be repeated."""

from pathlib import Path

import pytest
import yaml

import gpt_cli
from gpt_cli.config.loading import validate
from gpt_cli.training import schedule
from gpt_cli.training.time_budget import Pacer, TimeBudget
from tests.samples import TINY, assert_same_weights, events, metrics, prose

TIMED = {"data.path": "x", "train.time": 60}
MINUTE = TimeBudget(seconds=60, deadline=59.4, most_steps=10**6, eval_cost=0)

pytestmark = pytest.mark.usefixtures("known_speed")


@pytest.mark.parametrize("slowdown_at", [None, 10, 45])
@pytest.mark.parametrize("guess", [300, 9000])
def test_the_pacer_ends_on_time_with_the_learning_rate_decayed(slowdown_at, guess):
    config, now, step, steps, factors = validate(TIMED), 0.0, 0, guess, []
    pacer = Pacer(MINUTE, config)
    while step < steps:
        factors.append(schedule.lr_factor(step, steps, config.optim))
        seconds = 0.04 if slowdown_at and now > slowdown_at else 0.02
        now, step = now + seconds, step + 1
        steps = pacer.revise(step, steps, now, trained=now)
    assert 57 < now < 63 and factors[-1] < 0.002
    if slowdown_at is None:
        assert factors == [schedule.lr_factor(step, steps, config.optim) for step in range(steps)]


def test_the_pacer_uses_the_time_that_a_faster_machine_leaves():
    now, step, steps = 0.0, 0, 300
    pacer = Pacer(MINUTE, validate(TIMED))
    while step < steps:
        now, step = now + (0.02 if now > 26 else 0.04), step + 1
        steps = pacer.revise(step, steps, now, trained=now)
    assert now == pytest.approx(58, abs=5)


def test_a_small_text_ends_early_says_so_and_can_be_repeated(capsys):
    Path("small.txt").write_text(prose(30), encoding="utf-8")
    settings = {"train.time": "10m", "train.device": "cpu", "model.n_layer": 1, "model.n_embd": 16}
    run = gpt_cli.train("small.txt", settings)
    said = capsys.readouterr().err
    assert "These settings fit 600 s" in said and "end early" in said
    saved = yaml.safe_load((run / "config.yaml").read_text())["train"]
    assert saved["steps"] == metrics(run)[-1]["step"] and saved["time"] is None
    learning_rates = [event.value for event in events(run).Scalars("optim/learning_rate")]
    assert learning_rates[-1] < 0.05 * max(learning_rates)
    assert_same_weights(run, gpt_cli.train(run / "config.yaml", {"train.out_dir": "again"}))
    assert gpt_cli.train("small.txt", settings, resume=True) == run
    assert "finished" in capsys.readouterr().err


@pytest.mark.usefixtures("step_clock")
def test_a_deadline_cuts_the_steps_and_the_config_says_how_many(text_file):
    run = gpt_cli.train(text_file, TINY | {"train.steps": 10**7, "train.time": 10})
    saved = yaml.safe_load((run / "config.yaml").read_text())["train"]
    assert saved["steps"] == metrics(run)[-1]["step"] and "val_loss" in metrics(run)[-1]
    assert 5 < 0.1 * saved["steps"] < 10  # The rest is kept for the last evaluation.


def test_raising_the_ceiling_under_the_same_budget_extends_the_run(train):
    run = train(train__time=600)
    train(resume=True, train__out_dir=run, train__time=600, train__steps=15)
    assert metrics(run)[-1]["step"] == 15
