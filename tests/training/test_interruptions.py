"""A run cannot be lost."""

import os
import random
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli import GptError, Interrupted
from gpt_cli.training.step import Trainer
from tests.samples import (
    GPT_COMMAND,
    assert_same_weights,
    events,
    flags,
    gpt,
    gpt_in_process,
    limit_file_size,
    metrics,
    start,
    wait_for_step,
)

KILLS = int(os.environ.get("GPT_TEST_KILLS", "3"))


@pytest.fixture
def at_step(monkeypatch):
    """Does something, once, just before a step."""

    def at_step(number, action):
        real, pending = Trainer.step, [action]

        def step(self, batch, step, lr_factor):
            if step == number and pending:
                pending.pop()(self)
            return real(self, batch, step, lr_factor)

        monkeypatch.setattr(Trainer, "step", step)

    return at_step


def press_ctrl_c(_):
    signal.raise_signal(signal.SIGINT)


def assert_each_step_once(run):
    steps = [row["step"] for row in metrics(run)]
    assert steps == sorted(set(steps))
    assert [event.step for event in events(run).Scalars("loss/train")] == steps


@pytest.mark.parametrize("preset", ["modern", "classic"])
@pytest.mark.parametrize("optimiser", ["muon", "adamw"])
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_resuming_gives_the_same_bits(train, at_step, preset, optimiser, precision):
    torch.set_num_threads(2)
    settings = {"model__preset": preset, "optim__name": optimiser, "train__precision": precision}
    settings |= {"model__dropout": 0.1, "train__steps": 5, "train__batch_size": 160}
    straight = train(**settings)
    at_step(2, press_ctrl_c)
    with pytest.raises(Interrupted, match="step 3"):
        train(train__out_dir="run", **settings)
    shutil.move("run", "moved")
    assert_same_weights(straight, gpt_cli.train("moved/config.yaml", resume=True))
    assert_each_step_once("moved")


def test_a_second_ctrl_c_leaves_at_once_and_what_follows_the_save_is_logged_once(train, at_step):
    settings = {"train__steps": 13, "train__checkpoint_interval": 4, "train__eval_interval": 5}
    straight = train(**settings)
    at_step(11, lambda _: (press_ctrl_c(_), press_ctrl_c(_)))
    with pytest.raises(KeyboardInterrupt):
        train(train__out_dir="run", **settings)
    assert gpt_cli.load("run/last.safetensors").progress.step == 8
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 4')
    assert_same_weights(straight, train(resume=True, train__out_dir="run", **settings))
    assert_each_step_once("run")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.posix
def test_a_signal_saves_and_prints_the_resume_command(text_file, train, number):
    process = start("train", text_file, "--out", "my run", *flags({"train.steps": 10**6}))
    wait_for_step(process, "my run", 10)
    with pytest.raises(GptError, match="Another process"):
        train(resume=True, train__out_dir="my run")
    process.send_signal(number)
    _, said = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert said.endswith("gpt train 'my run/config.yaml' --resume\n")
    assert gpt_cli.load("my run/last.safetensors").progress.step == metrics("my run")[-1]["step"]


def test_kills_at_random_moments_change_nothing(text_file):
    settings = {"train.steps": 15 * KILLS, "train.eval_interval": 3, "model.dropout": 0.1}
    arguments = ["train", text_file, *flags(settings), "--resume"]
    rng = random.Random(0)
    for kill in range(KILLS):
        # Saving at every step puts many of the kills inside a save.
        process = start(*arguments, "--out", "killed", "--set=train.checkpoint_interval=1")
        assert "parameters" in process.stderr.readline()
        time.sleep(rng.uniform(0, 0.12) if kill else 0.003)
        process.kill()
        process.communicate()
        assert process.returncode
    for folder in ("killed", "straight"):
        gpt_in_process(*arguments, "--out", folder, "--set=train.checkpoint_interval=1000")
    assert_same_weights("killed", "straight")
    assert_each_step_once("killed")
    assert gpt_cli.load("killed").progress.val_loss == gpt_cli.load("straight").progress.val_loss


@pytest.mark.parametrize("limit", [20_000, 500])
@pytest.mark.posix
def test_a_full_disk_leaves_the_earlier_checkpoints(train, limit):
    run = train(train__steps=1)
    before = {file.name: file.read_bytes() for file in run.glob("*.safetensors")}
    done = gpt(
        "train", run / "config.yaml", "--resume", "--set", "train.steps=30", code=1,
        preexec_fn=partial(limit_file_size, limit),
    )  # fmt: skip
    assert "Could not write" in done.stderr and "File too large" in done.stderr
    assert {file.name: file.read_bytes() for file in run.glob("*.safetensors*")} == before


def test_an_unwritable_folder_fails_before_the_first_step(train, at_step):
    Path("file").touch()
    at_step(0, lambda _: pytest.fail("it trained"))
    with pytest.raises(GptError, match="Cannot write the run folder"):
        train(train__out_dir="file/run")


def test_raising_steps_extends_a_finished_run(train, capsys):
    run = train(train__eval_interval=100)
    gpt_cli.train(run / "config.yaml", resume=True)
    assert "finished" in capsys.readouterr().err
    gpt_cli.train(run / "config.yaml", {"train.steps": 25}, resume=True)
    assert [row["step"] for row in metrics(run)] == [10, 12, 20, 25]
    assert "steps: 25" in (run / "config.yaml").read_text()
    assert_each_step_once(run)


@pytest.mark.parametrize("poison", ["weight", "gradient"])
def test_divergence_stops_the_run_and_the_good_checkpoints_stay(train, at_step, poison):
    def spoil(trainer):
        weight = trainer.model.head.weight
        if poison == "weight":
            weight.data.fill_(torch.nan)
        else:
            weight.register_hook(lambda grad: grad + torch.inf)

    at_step(9, spoil)
    with pytest.raises(GptError, match=r"(?s)diverged.*Lower optim\.lr"):
        train(train__out_dir="run", train__checkpoint_interval=5, train__eval_interval=5)
    for name in ("best", "last"):
        model = gpt_cli.load(f"run/{name}.safetensors")
        assert model.progress.step == 5 and model.evaluate().loss < 4


def test_closed_output_does_not_end_training(text_file):
    process = start("train", text_file, "--out", "run", *flags({"train.sample_length": 9}))
    process.stdout.close()
    process.stderr.close()
    assert process.wait(60) == 0 and metrics("run")[-1]["step"] == 12


@pytest.mark.posix
def test_absent_output_does_not_end_training(text_file):
    gpt(
        "train",
        text_file,
        "--out",
        "run2",
        *flags(),
        command=GPT_COMMAND,
        preexec_fn=lambda: [os.close(1), os.close(2)],
    )
    assert metrics("run2")[-1]["step"] == 12


def test_an_ascii_locale_changes_nothing():
    Path("文 字.txt").write_text("孙子曰 兵者 国之大事\n" * 40, encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    settings = flags({"train.sample_length": 40, "train.steps": 25})
    assert "兵者" in gpt("train", "文 字.txt", *settings, env=ascii_only).stdout
    sampled = gpt(
        "sample",
        "--ckpt",
        "runs/文 字",
        "--prompt",
        "孙子",
        "--new-only",
        "--length",
        9,
        env=ascii_only,
    )
    assert sampled.stdout.startswith("孙子")
    assert gpt_cli.load("runs/文 字").evaluate().loss < 1


@pytest.mark.posix
def test_a_failing_evaluation_keeps_the_steps(train, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gpt_cli.training.loop.window_losses", lambda *_: torch.empty(2**50))
        with pytest.raises(GptError, match="Out of memory"):
            train(train__eval_interval=12, train__out_dir="run")
    assert gpt_cli.load("run/last.safetensors").progress.step == 12
    train(train__out_dir="run", resume=True)
    assert metrics("run")[-1]["val_loss"] == metrics(train())[-1]["val_loss"]
