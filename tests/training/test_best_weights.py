"""A run keeps its best weights, and prefers later ones unless they are clearly worse."""

import pytest

import gpt_cli
from gpt_cli.training import loop
from tests.plain_counts import saved, words
from tests.samples import metrics, prose


def evaluations(run):
    return {row["step"]: row["val_loss"] for row in metrics(run) if "val_loss" in row}


def assert_best_is_kept(run):
    losses, model = evaluations(run), gpt_cli.load(run)
    kept = losses[model.progress.step]
    assert kept <= min(losses.values()) + model.progress.noise / 2
    assert all(loss > kept for step, loss in losses.items() if step > model.progress.step)
    assert model.evaluate().loss == pytest.approx(kept, abs=1e-4)


@pytest.mark.usefixtures("known_speed")
def test_a_default_run_evaluates_about_five_times_and_early():
    """The text is so short that the run ends long before its minute does."""
    run = gpt_cli.train(
        saved(prose(30)), {"train.device": "cpu", "model.n_layer": 1, "model.n_embd": 16}
    )
    steps = list(evaluations(run))
    assert 4 <= len(steps) <= 6 and steps[0] <= steps[-1] / 8
    assert steps[-1] == gpt_cli.load(run / "last.safetensors").config.train.steps
    assert_best_is_kept(run)


def test_a_run_that_overfits_keeps_its_earlier_weights(train):
    text = saved(words("abcdefghijkl", 40))
    run = train(text, train__steps=40, train__eval_interval=10, data__val_fraction=0.3)
    losses = list(evaluations(run).values())
    assert losses[-1] > min(losses) + 0.05
    assert_best_is_kept(run)


def test_a_finished_run_does_not_get_clearly_worse_with_more_steps(train):
    run = train(train__steps=200, train__batch_size=4, model__n_layer=1, model__ngram_entries=2**15)
    finished = evaluations(run)[200]
    gpt_cli.train(run, {"train.steps": 300}, resume=True)
    assert evaluations(run)[300] < finished + 0.03
    assert_best_is_kept(run)


@pytest.mark.parametrize(("rise", "kept_step"), [(0.03, 2), (0.05, 1)])
def test_on_a_tiny_split_later_weights_win_unless_clearly_worse(
    train, monkeypatch, rise, kept_step
):
    losses = iter([2.0, 2.0 + rise])
    monkeypatch.setattr(loop, "window_losses", lambda _, windows: next(losses) * windows.lengths)
    validation = saved(prose()[:101], "validation.txt")  # It allows 0.04 nats.
    run = train(data__val_path=validation, train__steps=2, train__eval_interval=1)
    assert gpt_cli.load(run).progress.step == kept_step
