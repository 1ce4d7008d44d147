"""What a comparison says that runs have cost, which settings it shows, and what it plots."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from torch.utils.flop_counter import FlopCounterMode

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.batches import PADDING, Windows
from gpt_cli.reporting.comparison_plot import figure
from gpt_cli.reporting.comparison_table import as_csv
from gpt_cli.reporting.training_cost import read_costs
from gpt_cli.runs import checkpoint, weights
from gpt_cli.runs.legacy.migrations import migrate_row
from gpt_cli.training import step, teacher
from tests.samples import FIXTURES, gpt_in_process, metrics

STORED = sorted(file.parent for file in FIXTURES.glob("format-*/*/best.safetensors"))
BRIEF = {"train__steps": 2, "model__preset": "classic"}


def test_characters_are_the_targets_that_were_trained_on(train, names_file, monkeypatch):
    backward, targets = step.Trainer._backward, []

    def counting(trainer, windows: Windows, *arguments):
        targets.append(int((windows.tensors(trainer.device, 16)[1] != PADDING).sum()))
        return backward(trainer, windows, *arguments)

    monkeypatch.setattr(step.Trainer, "_backward", counting)
    run = train(names_file, data__format="lines", **BRIEF)
    train(run, resume=True, train__out_dir=run, train__steps=5, train__batch_size=3)
    for path in (run, run / "last.safetensors"):
        (group,) = gpt_cli.compare(path)
        assert (group.steps, group.characters) == (5, sum(targets))


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"model__preset": "classic", "model__activation": "swiglu"}, 0),
        ({"model__preset": "classic", "model__ff_ratio": 0}, 0),
        ({"model__preset": "classic", "optim__distillation": 0.5, "train__window": 16}, 0),
        # The input of the n-gram table's hint needs no gradient, which saves one product.
        ({"model__n_embd": 64, "model__block_size": 64, "train__window": 32}, 0.05),
    ],
)
def test_flops_agree_with_torchs_count(train, monkeypatch, settings, tolerance):
    compute_gradients, counts = step.Trainer.compute_gradients, []

    def counting(*arguments):
        with FlopCounterMode(display=False) as counter:
            loss = compute_gradients(*arguments)
        counts.append(counter.get_total_flops())
        return loss

    monkeypatch.setattr(step.Trainer, "compute_gradients", counting)
    # The counter does not see into the fast kernels.
    monkeypatch.setattr(step, "install_kernels", lambda *_: None)
    monkeypatch.setattr(teacher, "fast_copy", lambda model: model)
    (group,) = gpt_cli.compare(train(train__steps=2, **settings))
    assert group.flops == pytest.approx(sum(counts), rel=tolerance)


@pytest.mark.parametrize("run", STORED, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_stored_runs_have_costs(run):
    saved = checkpoint.load(run / "last.safetensors")
    size, config = saved.header.size, saved.header.config
    assert size.matrix_parameters == weights.size_of(weights.restore(saved)).matrix_parameters
    (cost,) = read_costs(run / "last.safetensors")
    assert read_costs(run)[-1].characters == cost.characters
    assert 0 < cost.characters <= cost.steps * config.train.batch_size * config.window
    if run.parent.name == "format-2":  # It stored the size of its text.
        by_epochs = metrics(run)[-1]["epochs"] * saved.header.progress.train_characters
        assert cost.characters == pytest.approx(by_epochs, rel=0.01)


def test_old_metrics_follow_a_change_of_batch_size():
    rows = [{"step": 10, "epochs": 0.1}, {"step": 20, "epochs": 0.5}]
    progress = {"step": 20, "epochs": 0.5, "characters": 5000}
    first, last = (migrate_row(row, progress) for row in rows)
    assert first["characters"] == pytest.approx(1000, abs=5) and last["characters"] == 5000


def test_a_setting_without_effect_is_not_shown_and_splits_no_row(train):
    unused = {"model__n_head": 4, "model__ngram_entries": 64, "optim__teacher_steps": 7}
    for name, settings in {"n_head=2": {}, "n_head=4": unused | {"train__window": 99}}.items():
        train(model__n_layer=0, train__out_dir=f"n_layer=0_{name}_seed=1", **BRIEF, **settings)
    train(train__out_dir="deep", **BRIEF)
    groups = {group.label: group for group in gpt_cli.compare(".")}
    assert groups.keys() == {"n_layer=0", "n_layer=2"}
    assert groups["n_layer=0"].settings == {"model.n_layer": 0}
    assert len(groups["n_layer=0"].runs) == 2 and groups["n_layer=0"].spread is None
    assert next(csv.DictReader(as_csv([groups["n_layer=0"]]).splitlines()))["seeds"] == "1"

    train(train__out_dir="one head", model__n_head=1, **BRIEF)
    assert {group.settings["model.n_head"] for group in gpt_cli.compare(".")} == {None, 1, 2}


def test_each_axis_is_plotted_and_printed(run):
    (group,) = groups = gpt_cli.compare(run)
    assert (group.steps, group.characters) == (120, 120 * 8 * 16)
    (row,) = csv.DictReader(gpt_in_process("compare", run, "--csv").stdout.splitlines())
    printed = json.loads(gpt_in_process("compare", run, "--json").stdout)
    for x in ("steps", "characters", "flops"):
        total = getattr(group, x)
        assert float(row[x]) == printed[x] == total
        (line,) = figure(groups, x).axes[0].lines
        np.testing.assert_allclose(line.get_xdata(), [total / 3, total * 2 / 3, total])

    (axes,) = figure(groups, "parameters").axes
    point = [group.parameters - 4096, group.best_loss]
    assert axes.lines[0].get_xydata().tolist() == [point]
    assert axes.get_xscale() == axes.get_yscale() == "log"
    assert not any("$" in label.get_text() for label in axes.get_xticklabels(which="both"))
    with pytest.raises(GptError, match="x should be one of seconds, steps"):
        gpt_cli.compare(run, x="epochs")


def test_a_checkpoint_alone_can_be_plotted(run):
    file = shutil.copy(run / "last.safetensors", "alone.safetensors")
    assert "15,360" in gpt_in_process("compare", file, "--x=characters", "--plot=a.svg").stdout
    assert "Characters trained on" in Path("a.svg").read_text("utf-8")
