"""The verdict is right about runs whose truth is known."""

import json
import os
import random
import shlex
from functools import partial
from pathlib import Path

import pytest

import gpt_cli
from gpt_cli.reporting.verdict import verdict
from tests.samples import gpt_in_process, invented_names, metrics, prose

UNCHECKED = {"model__dropout": 0, "optim__weight_decay": 0}


@pytest.fixture
def words():
    def words(count):
        chosen = random.Random(0).choices(invented_names(400), k=count)
        Path("words.txt").write_text(" ".join(chosen))
        return "words.txt"

    return words


@pytest.mark.usefixtures("step_clock")
def test_a_short_run_is_still_improving_and_the_suggested_command_does_better(train, words):
    run = train(words(20_000), train__steps=20)
    said, before = verdict(run), metrics(run)[-1]["val_loss"]
    assert said.startswith("Still improving")
    named = said.split(": gpt ")[1]
    gpt_in_process(*shlex.split(named, posix=os.name != "nt"))
    assert metrics(run)[-1]["val_loss"] < before - 0.03


def test_a_loss_that_falls_only_in_the_cool_down_has_levelled_off(train):
    Path("big.txt").write_text(prose(2000), encoding="utf-8")
    run = train("big.txt", train__steps=120, optim__cooldown=0.5, model__preset="classic")

    def verdict_on(loss_at):
        rows = [row | {"train_loss": loss_at(row["step"])} for row in metrics(run)]
        (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return verdict(run)

    assert verdict_on(lambda step: 1 if step <= 60 else 0.97).startswith("No longer improving")
    assert verdict_on(lambda step: 1 - step / 1000).startswith("Still improving")


def test_a_run_that_suits_its_text_is_called_about_right(train, words):
    run = train(words(1500), train__steps=60, train__batch_size=64, train__eval_interval=20)
    said = verdict(run)
    assert said.startswith("About right") and "gpt sample" in said


def test_a_run_that_overfits_is_told_so_with_its_best_step(train, words):
    long = {"train__steps": 80, "train__batch_size": 32, "train__eval_interval": 10}
    run = train(words(200), model__ngram_entries=2**14, **long, **UNCHECKED)
    said = verdict(run)
    assert said.startswith("Overfitting") and f"step {gpt_cli.load(run).progress.step}," in said


@pytest.mark.parametrize("size", [3000, 200_000])
def test_a_run_on_random_text_is_said_to_have_learnt_nothing(train, size):
    Path("noise.txt").write_text("".join(random.Random(0).choices("abcdefgh", range(8), k=size)))
    assert verdict(train("noise.txt", train__steps=50)).startswith("Learnt nothing")


@pytest.mark.parametrize(("size", "steps"), [(20_000, 1), (20_000, 40), (300, 10)])
def test_random_digits_are_called_random_however_short_the_run(train, size, steps):
    Path("digits.txt").write_text("".join(random.Random(0).choices("0123456789", k=size)))
    said = verdict(train("digits.txt", train__steps=steps))
    assert said.startswith("Learnt nothing") and "may be random" in said


def test_equal_chances_are_no_learning_where_they_beat_the_frequencies(train):
    characters = [chr(0x4E00 + number) for number in range(1000)]
    Path("noise.txt").write_text("".join(random.Random(0).choices(characters, k=3000)), "utf-8")
    assert verdict(train("noise.txt", train__steps=1)).startswith("Learnt nothing")


def test_a_text_with_patterns_is_not_blamed_for_a_run_that_learnt_nothing(train, words):
    # With n-gram counts, a model beats guessing before its first step.
    train, text = partial(train, model__ngram_order=1, model__repeats=False), words(2000)
    Path("tiny.txt").write_text(prose()[:300], encoding="utf-8")
    assert verdict(train("tiny.txt", train__steps=1)).startswith("Too short to judge")
    short = train(text, train__steps=1)
    assert verdict(short).startswith("Too short to judge") and "--more" in verdict(short)
    stuck = train(text, train__steps=50, optim__lr=1e-7)
    assert verdict(stuck).startswith("Learnt nothing") and "does have patterns" in verdict(stuck)
    Path(text).unlink()
    assert verdict(short).startswith("Too short to judge")
    assert "may be random, or optim.lr" in verdict(stuck)


def test_a_short_run_can_level_off(train):
    Path("digits.txt").write_text(" ".join(random.Random(0).choices("0123456789", k=50_000)))
    run = train("digits.txt", train__steps=100, train__batch_size=32, train__eval_interval=25)
    assert verdict(run).startswith("No longer improving")


@pytest.mark.usefixtures("known_speed")
def test_a_run_that_ends_early_is_not_told_to_run_longer(run, words, capsys):
    tuned = gpt_cli.train(words(500), {"train.init_from": run, "train.time": 600})
    assert "end early" in capsys.readouterr().err and verdict(tuned).startswith("About right")


def test_a_model_that_recites_its_list_is_said_to_copy(train):
    Path("few.txt").write_text("\n".join(name + "xyz" for name in sorted(set(invented_names(20)))))
    long = {"train__steps": 80, "train__batch_size": 16, "model__n_embd": 32, "model__n_layer": 1}
    long |= {"model__preset": "classic"}
    run = train("few.txt", data__format="lines", data__val_fraction=0, **long, **UNCHECKED)
    said = verdict(run)
    assert said.startswith("Copying: ") and "--init-from" in said
