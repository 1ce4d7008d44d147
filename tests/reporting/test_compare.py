"""A comparison groups runs that are alike, and shows and plots their settings, losses and costs."""

import csv
import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from torch.utils.flop_counter import FlopCounterMode

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.batches import PADDING, Windows
from gpt_cli.reporting.comparison_plot import figure
from gpt_cli.reporting.comparison_table import as_csv, as_text
from gpt_cli.reporting.training_cost import read_costs
from gpt_cli.runs import checkpoint, weights
from gpt_cli.training import step, teacher
from tests.samples import FIXTURES, gpt, gpt_in_process, metrics, prose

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


def test_compare_groups_seeds_and_calls_other_texts_not_comparable(train):
    runs = {
        position: [train(model__norm_position=position, train__seed=seed) for seed in (1, 2)]
        for position in ("pre", "post")
    }
    Path("other.txt").write_text(prose(seed=1), encoding="utf-8")
    Path("empty").mkdir()
    groups = gpt_cli.compare([*runs["pre"], *runs["post"], "empty"])
    assert len(groups) == 2 and groups[0].best_loss <= groups[1].best_loss
    for group in groups:
        (position,) = group.settings.values()
        a, b = (gpt_cli.load(run).progress.val_loss for run in runs[position])
        assert (group.best_loss, group.spread) == pytest.approx(((a + b) / 2, abs(a - b) / 2**0.5))
    printed = gpt("compare", train("other.txt"), *runs["pre"], *runs["post"]).stdout.splitlines()
    assert "model.norm_position" in printed[0] and "train.seed" not in printed[0]
    assert ["not comparable" in line for line in printed[1:4]] == [False, False, True]


@pytest.mark.parametrize("file", ["optimizer.py", "schedule.py"])
def test_runs_with_different_training_code_are_not_averaged_as_seeds(train, monkeypatch, file):
    seeds = [train(train__steps=1, train__seed=seed) for seed in (1, 2)]
    read_text = Path.read_text

    def with_an_edit(path, *arguments, **options):
        return read_text(path, *arguments, **options) + "\nEDITED = True\n" * (path.name == file)

    monkeypatch.setattr(Path, "read_text", with_an_edit)
    monkeypatch.setattr(
        weights, "training_source_hash", weights.training_source_hash.__wrapped__
    )  # uncached
    groups = gpt_cli.compare([*seeds, train(train__steps=1, train__seed=3)])
    assert sorted(len(group.runs) for group in groups) == [1, 2]
    assert all(list(group.settings) == ["train.code"] for group in groups)


def test_rows_that_differ_by_less_than_their_seeds_are_too_close_to_call(train):
    settings = [{}, {"optim__grad_clip": 0.999}, {"optim__lr": 1e-5}]
    runs = [train(train__seed=seed, **changes) for changes in settings for seed in (1, 2)]
    first, second, slow = groups = gpt_cli.compare(runs)
    assert (first.tied_with, second.tied_with, slow.tied_with) == (
        [second.label],
        [first.label],
        [],
    )
    assert "\n".join(as_text(groups)).count("Too close to call") == 1
    assert "one seed" in as_text(gpt_cli.compare(runs[::2]))[-1]


@pytest.fixture(scope="module")
def compared(train, tmp_path_factory):
    """Returns a folder with two seeds of two models, named as in a sweep, and their comparison."""
    out, brief = tmp_path_factory.mktemp("runs"), {"train__steps": 6, "train__eval_interval": 2}
    for layers, seed in itertools.product((0, 2), (1, 2)):
        folder = out / f"n_layer={layers}_seed={seed}"
        train(model__n_layer=layers, train__seed=seed, train__out_dir=folder, **brief)
    groups = gpt_cli.compare(out)
    assert [len(group.runs) for group in groups] == [2, 2]
    return out, groups


def test_a_run_that_stopped_short_is_labelled_so(compared):
    run = shutil.copytree(compared[1][0].runs[0], "a=1_seed=1")
    Path(run, "metrics.jsonl").write_text(json.dumps(metrics(run)[0]))
    assert gpt_cli.compare(run)[0].label == "a=1 (stopped at step 2 of 6)"


def test_csv_cells_stay_text(compared):
    out, groups = compared
    rows = list(csv.DictReader(gpt("compare", out, "--csv").stdout.splitlines()))
    assert [float(row["best_loss"]) for row in rows] == [group.best_loss for group in groups]
    for text in ("=1+1", " @A1", "+1", "-2+3", "\t=1", "12e45678", "1-2"):
        odd = replace(groups[0], label=text, runs=[text], settings={"data.by": text})
        (row,) = csv.DictReader(as_csv([odd]).splitlines())
        assert row["label"] == row["runs"] == row["data.by"] == f"'{text}"
    assert as_csv([replace(groups[0], label="é")]).startswith("\ufeff")


def test_the_plot_has_each_rows_mean_and_range(compared):
    _, groups = compared
    (axes,) = figure(groups).axes
    for group, line, band in zip(groups[::-1], axes.lines, axes.collections[::2], strict=True):
        logged = [
            [[r["seconds"], r["val_loss"]] for r in metrics(run) if "val_loss" in r]
            for run in group.runs
        ]
        assert len(line.get_xdata()) == 3
        np.testing.assert_allclose(line.get_xydata(), np.mean(logged, 0))
        assert set(band.get_paths()[0].vertices[:, 1]) == set(np.array(logged)[..., 1].flat)
    shutil.copytree(groups[0].runs[0], "_$x_{$")
    gpt_cli.compare(next(Path().glob("_*")), plot="figures/loss.PDF")
    assert Path("figures/loss.PDF").read_bytes().startswith(b"%PDF")
