"""The loop learns, reports true losses, and keeps the right checkpoints."""

import math
import random
from pathlib import Path

import pytest
import torch
import yaml
from torch.nn import functional as F

import gpt_cli
from gpt_cli import GptError
from gpt_cli.reporting.verdict import verdict
from gpt_cli.training.optimizer import Optimizer
from tests.samples import assert_same_weights, metrics, prose


@pytest.mark.parametrize(("preset", "steps"), [("modern", 50), ("classic", 200)])
@pytest.mark.parametrize("optimiser", ["muon", "adamw"])
def test_each_preset_learns_with_each_optimizer(train, preset, steps, optimiser):
    run = train(model__preset=preset, optim__name=optimiser, optim__lr=0.02, train__steps=steps)
    assert metrics(run)[-1]["val_loss"] < 0.9  # letter frequencies alone give about 3


def test_validation_loss_is_the_mean_over_all_non_overlapping_windows(train):
    run = train(data__split="tail")
    model, text = gpt_cli.load(run, "cpu"), prose()
    held_out = text[int(len(text) * 0.9) :]
    ids = torch.tensor(model.encode(held_out))
    assert (len(ids) - 1) % 16  # so that the last window is short
    total = sum(
        F.cross_entropy(model.module(x[None])[0], y, reduction="sum").item()
        for x, y in zip(ids[:-1].split(16), ids[1:].split(16), strict=True)
    )
    expected = pytest.approx(total / (len(ids) - 1), abs=1e-5)
    assert min(row["val_loss"] for row in metrics(run) if "val_loss" in row) == expected
    assert model.evaluate().loss == expected and model.evaluate(held_out).loss == expected
    assert model.evaluate().characters == len(ids) - 1


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_the_loss_reported_in_16_bits_agrees_with_fp32(train, precision):
    run = train(train__precision=precision, train__steps=30)
    exact = gpt_cli.load(run).evaluate().loss
    assert exact < 1.2 and metrics(run)[-1]["val_loss"] == pytest.approx(exact, abs=0.003)


@pytest.mark.parametrize("text_format", ["text", "lines"])
def test_nothing_is_learnt_about_independent_uniform_characters(train, text_format):
    letters = "".join(random.Random(0).choices("abcdefgh", k=10_000))
    lines = "\n".join(letters[at : at + 10] for at in range(0, len(letters), 10))
    Path("noise.txt").write_text(letters if text_format == "text" else lines)
    run = train(
        "noise.txt", data__format=text_format, model__ngram_entries=2**17, train__steps=50,
        train__batch_size=32, train__eval_interval=10,
    )  # fmt: skip
    floor = math.log(8) * (1 if text_format == "text" else 10 / 11)  # the end token is predictable
    assert min(row["val_loss"] for row in metrics(run) if "val_loss" in row) > floor - 0.01


def test_how_often_a_run_looks_at_itself_does_not_change_it(train):
    often = {"train__eval_interval": 1, "train__checkpoint_interval": 5, "train__sample_length": 9}
    assert_same_weights(train(model__dropout=0.2), train(model__dropout=0.2, **often))
    with pytest.raises(AssertionError):
        assert_same_weights(*(train(train__seed=seed, train__steps=1) for seed in (1, 1 + 2**32)))


def test_training_and_loading_leave_the_callers_generator_alone(train):
    before = torch.get_rng_state()
    gpt_cli.load(train()).generate(length=3)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_best_checkpoint_is_the_best_and_the_last_the_last(train):
    Path("other.txt").write_text(prose(40)[::-1], encoding="utf-8")
    run = train(data__val_path="other.txt", train__steps=50, train__eval_interval=5)
    rows = metrics(run)
    lowest = min(rows, key=lambda row: row["val_loss"])
    assert gpt_cli.load(run).progress.step == lowest["step"] < 50
    assert gpt_cli.load(run / "last.safetensors").progress.step == rows[-1]["step"] == 50
    assert verdict(run).startswith(("Overfitting", "Learnt nothing"))
    assert [row["seconds"] for row in rows] == sorted(row["seconds"] for row in rows)


def test_the_saved_config_repeats_the_run(train):
    run = train(train__eval_interval=5, train__sample_length=20)
    saved = yaml.safe_load((run / "config.yaml").read_text())
    assert saved["optim"]["lr"] == 0.02 and saved["model"]["positions"] == "alibi"
    assert_same_weights(run, gpt_cli.train(run / "config.yaml", {"train.out_dir": "again"}))


def test_a_model_that_cannot_fit_is_refused_at_once(train, monkeypatch):
    monkeypatch.setattr("gpt_cli.training.memory.total_memory", lambda device: 2**30)
    with pytest.raises(GptError, match=r"needs at least .* GB.*Lower"):
        train(model__n_embd=4096, model__n_layer=8)
    with pytest.raises(GptError, match="limit is 2,000,000,000: lower"):
        train(model__n_embd=16384, model__n_layer=99)


@pytest.mark.posix
def test_running_out_of_memory_gets_advice(train, monkeypatch):
    monkeypatch.setattr("gpt_cli.training.step.Trainer.step", lambda *_: torch.empty(2**50))
    with pytest.raises(GptError, match=r"Out of memory\. Lower train\.micro_batch_size"):
        train()


def test_without_a_compiler_training_goes_on(train, monkeypatch, capsys):
    def no_compiler(*_):
        raise RuntimeError("No working C++ compiler found")

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model: real(model, backend=no_compiler))
    run = train(train__compile=True, model__preset="classic")
    assert "could not be compiled" in capsys.readouterr().err
    assert_same_weights(run, train(model__preset="classic"))


def test_a_long_block_is_evaluated_in_little_memory(train, monkeypatch):
    largest, softmax = [0], torch.Tensor.softmax

    def watched(scores, *arguments):
        largest.append(scores.numel())
        return softmax(scores, *arguments)

    monkeypatch.setattr(torch.Tensor, "softmax", watched)
    Path("long.txt").write_text(prose(750), encoding="utf-8")
    long = {
        "model__n_layer": 1,
        "model__block_size": 4096,
        "data__split": "tail",
        "data__val_fraction": 0.2,
    }
    train("long.txt", train__precision="bf16", train__steps=1, train__window=16, **long)
    assert 0 < max(largest) <= 4096**2 / 8


def test_the_loop_follows_the_schedule(train, monkeypatch):
    factors, update = [], Optimizer.update
    monkeypatch.setattr(Optimizer, "update", lambda *call: (factors.append(call[1]), update(*call)))
    train(train__steps=8, optim__warmup_steps=2, optim__cooldown=0.5)
    assert factors == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_the_seed_decides_both_the_first_weights_and_the_batches(train, run):
    plain = {"model__dropout": 0}
    for settings in ({"train__steps": 0}, {"train__steps": 1, "train__init_from": run} | plain):
        with pytest.raises(AssertionError):
            assert_same_weights(*(train(train__seed=seed, **settings) for seed in (1, 2)), 1e-5)


def test_an_optimizer_from_torch_resumes_with_its_momentum(train):
    settings = {"optim__name": "sgd", "optim__lr": 0.1, "optim__cooldown": 0, "model__dropout": 0}
    stopped = train(train__steps=6, **settings)
    train(resume=True, train__out_dir=stopped, train__steps=12, **settings)
    assert_same_weights(stopped, train(train__steps=12, **settings))


def test_resuming_never_replaces_the_best_by_a_worse_one(train):
    run = train(train__steps=40)
    train(resume=True, train__out_dir=run, train__steps=42, optim__lr=3, optim__cooldown=0)
    assert metrics(run)[-1]["val_loss"] > metrics(run)[-2]["val_loss"]
    assert gpt_cli.load(run).progress.step == 40
