"""Resuming continues the run that the user means, with the settings that they left it with."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import yaml

import gpt_cli
from gpt_cli import GptError
from gpt_cli.clock import Clock
from gpt_cli.config.loading import as_yaml
from gpt_cli.device import CPU
from gpt_cli.planning import plan, recipe
from gpt_cli.planning.plan import find_starting_point, make_plan
from gpt_cli.planning.request import read_request
from gpt_cli.training.distributed import Ranks
from tests.samples import (
    TINY,
    assert_same_weights,
    flags,
    gpt,
    metrics,
    prose,
)

pytestmark = pytest.mark.usefixtures("known_speed")


def settings_of(run):
    return gpt_cli.load(Path(run, "last.safetensors")).config.settings()


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.fixture
def config(text_file):
    own = {"data.path": str(text_file), "optim.lr": 0.01, "optim.grad_clip": 2}
    Path("mine.yaml").write_text(as_yaml(TINY | own))
    return "mine.yaml"


def test_a_run_is_not_scattered_among_a_users_files(config, run):
    edit(config, "train:\n", "train:\n  out_dir: .\n")
    with pytest.raises(GptError, match=r"mine\.yaml"):
        gpt_cli.train(config)
    assert [file.name for file in Path().iterdir()] == [config]
    shutil.copy(run / "config.yaml", "copy.yaml")
    assert gpt_cli.train("copy.yaml", {"train.steps": 1}) == Path("runs/copy").resolve()


def test_without_out_the_newest_run_of_this_text_is_resumed(train):
    for folder, seed in (("a", 1), ("b", 2), ("c", 3)):
        Path(folder).mkdir()
        Path(folder, "input.txt").write_text(prose(99, seed), encoding="utf-8")
    train = partial(train, train__steps=1)
    runs = [train(f"{folder}/input.txt", train__out_dir=None) for folder in "aaab"]
    shutil.rmtree(runs[1])
    assert train("a/input.txt", resume=True, train__out_dir=None) == runs[2]
    assert train("b/input.txt", resume=True, train__out_dir=None) == runs[3]
    assert train("a/input.txt", train__out_dir=None) == runs[1]
    assert train("a/input.txt", resume=True, train__out_dir=None) == runs[1]
    with pytest.raises(GptError, match=r"no run of c.input\.txt"):
        train("c/input.txt", resume=True, train__out_dir=None)


def test_flags_override_edits_and_edits_override_what_was_saved(config, run, capsys):
    first = {"optim.lr": 0.03, "optim.grad_clip": 3, "train.seed": 5, "train.init_from": run}
    folder = gpt_cli.train(config, first)
    gpt_cli.train(config, {"train.steps": 13}, resume=True)
    assert [settings_of(folder)[key] for key in first] == [0.03, 3, 5, ""]
    assert yaml.safe_load((folder / "config.yaml").read_text())["train"]["init_from"] == str(run)

    edit(config, "lr: 0.01", "lr: 0.04")
    edit(config, "grad_clip: 2", "grad_clip: 4")
    edit(folder / "config.yaml", "warmup_steps: 10", "warmup_steps: 7")
    gpt_cli.train(config, {"train.steps": 14, "optim.grad_clip": 6}, resume=True)
    assert "optim.lr from 0.03 to 0.04" in capsys.readouterr().err
    gpt_cli.train(config, {"train.steps": 15}, resume=True)
    found = settings_of(folder)
    assert [found[f"optim.{key}"] for key in ("lr", "grad_clip", "warmup_steps")] == [0.04, 6, 7]


@pytest.mark.parametrize("how", ["flag", "edit", "copy"])
def test_another_preset_or_optimiser_on_a_runs_config_takes_effect(train, how):
    train = partial(train, train__steps=1)
    source = train() / "config.yaml"
    changes = {"model.preset": "classic", "optim.name": "adamw"}
    if how == "edit":
        edit(source, "preset: modern", "preset: classic")
        edit(source, "name: muon", "name: adamw")
    elif how == "copy":
        source = shutil.copy(source, "copy.yaml")
    run = gpt_cli.train(source, {"train.out_dir": "new"} | ({} if how == "edit" else changes))
    found, direct = (gpt_cli.load(r) for r in (run, train(model__preset="classic")))
    assert found.module.state_dict().keys() == direct.module.state_dict().keys()
    assert found.config.model.attention_scale == "width" and found.config.optim.lr == 2e-3


def test_extending_chooses_the_regularisation_again_and_says_what_the_run_is(train):
    Path("small.txt").write_text(prose(60), encoding="utf-8")
    big = {"source": "small.txt", "train__batch_size": 60, "optim__grad_clip": 0.33}
    short, long = train(train__steps=2, **big), train(train__steps=16, **big)
    assert settings_of(short)["optim.weight_decay"] < settings_of(long)["optim.weight_decay"]
    assert "Repeat it" in (short / "config.yaml").read_text()
    gpt_cli.train(short / "config.yaml", {"train.steps": 16}, resume=True)
    assert settings_of(short) == settings_of(long)
    heading = (short / "config.yaml").read_text().replace("\n# ", " ")
    assert "train.steps from 2 to 16" in heading and "Repeat it" not in heading
    assert [list(group.settings) for group in gpt_cli.compare([short, long])] == [["changed"]] * 2


def test_fine_tuned_runs_repeat_and_are_grouped_by_their_base(train, run):
    train = partial(train, train__steps=3)
    bases = [run, run, train()]
    runs = [train(train__init_from=base, train__seed=n) for n, base in enumerate(bases)]
    assert sorted(len(group.runs) for group in gpt_cli.compare(runs)) == [1, 2]
    assert "fine-tuned from" in (runs[0] / "config.yaml").read_text()
    assert_same_weights(runs[0], gpt_cli.train(runs[0] / "config.yaml", {"train.out_dir": "again"}))


@pytest.fixture
def texts():
    Path("texts").mkdir()
    for seed, name in enumerate("abc"):
        Path("texts", f"{name}.txt").write_text(prose(50, seed), encoding="utf-8")
    return "texts"


def log_to(path):
    log = os.open(path, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)


@pytest.mark.posix
def test_a_log_in_the_texts_folder_is_not_text(texts, train):
    clean = gpt_cli.load(train(texts)).corpus.hashes
    Path("texts/tee.txt").touch()
    Path("texts/log.txt").write_text("Starting\n")
    gpt("train", texts, "--out", "run", *flags(), preexec_fn=partial(log_to, "texts/log.txt"))
    shutil.copy("texts/log.txt", "texts/tee.txt")
    assert gpt_cli.load("run").corpus.hashes == clean
    assert metrics(gpt_cli.train("run/config.yaml", {"train.steps": 13}, resume=True))


def test_changed_files_are_named(texts, train):
    run = train(texts)
    edit("texts/a.txt", "cat", "Cat")
    Path("texts/b.txt").unlink()
    Path("texts/d.txt").write_text("More.")
    named = r"Changed: texts.a\.txt\. New: texts.d\.txt\. Missing: texts.b\.txt\."
    with pytest.raises(GptError, match=named):
        gpt_cli.train(run / "config.yaml", resume=True)
    with pytest.raises(GptError, match=named):
        gpt_cli.load(run).evaluate()


def test_what_a_flag_replaced_does_not_come_back(config, text_file):
    Path("val.txt").write_text(prose(20, seed=3), encoding="utf-8")
    edit(config, "data:\n", "data:\n  val_path: val.txt\n  url: https://example.com/t\n")
    shutil.copy(text_file, "other.txt")
    first = gpt_cli.train(config)
    run = gpt_cli.train(config, {"data.val_fraction": 0.2, "data.path": "other.txt"})
    gpt_cli.train(config, {"train.steps": 13, "train.out_dir": run}, resume=True)
    data = yaml.safe_load((run / "config.yaml").read_text())["data"]
    assert (data["val_path"], data["url"], data["val_fraction"]) == (None, None, 0.2)
    assert gpt_cli.train(config, resume=True) == first


def test_a_longer_budget_is_regularised_for_the_whole_run(train, monkeypatch):
    works, choose = [], recipe.choose
    monkeypatch.setattr(
        recipe, "choose", lambda *call, **named: works.append(call[2]) or choose(*call, **named)
    )
    monkeypatch.setattr(plan, "measure_speed", lambda *_: 2000)
    run = train(train__time=600)
    train(resume=True, train__out_dir=run, train__time=900, train__steps=14)
    done = 10 * 8 * 16 * recipe.cost(settings_of(run), len(set(prose())))
    assert works == pytest.approx([2000 * 600, 2000 * 900 + done], abs=2000 * 30)
    assert done > 2000 * 900


def test_editing_the_time_keeps_the_files_ceiling_of_steps(config):
    edit(config, "train:\n", "train:\n  time: 600\n")
    run = gpt_cli.train(config)
    edit(config, "time: 600", "time: 900")
    assert metrics(gpt_cli.train(config, resume=True))[-1]["step"] == metrics(run)[-1]["step"] == 12


def test_fine_tuning_from_a_runs_own_config_lowers_the_learning_rate(run):
    tuning = {"train.init_from": run, "train.out_dir": "new", "train.steps": 1}
    optim = gpt_cli.load(gpt_cli.train(run / "config.yaml", tuning)).config.optim
    assert optim.lr < gpt_cli.load(run).config.optim.lr / 2


def test_a_users_config_beside_a_copied_checkpoint_stays_the_users(config, run):
    Path(config).rename("config.yaml")
    mine = Path("config.yaml").read_text()
    shutil.copy(run / "last.safetensors", ".")
    assert settings_of(gpt_cli.train("config.yaml"))["data.split"] == "spread"
    with pytest.raises(GptError, match="not a run's"):
        gpt_cli.train("config.yaml", {"train.out_dir": "."}, resume=True)
    assert Path("config.yaml").read_text() == mine


def test_a_moved_folder_is_the_same_text(texts, train):
    Path("texts/log").touch()
    run = train(texts, data__val_path="texts/b.txt")
    expected = gpt_cli.load(run).evaluate()
    Path("texts/log").write_text("Done")
    assert gpt_cli.load(run, data=Path("texts").rename("moved")).evaluate() == expected


def test_resuming_with_something_else_is_refused_and_changes_nothing(train):
    run = train()
    before = {file.name: file.read_bytes() for file in run.iterdir()}
    Path("other.txt").write_text(prose(seed=1), encoding="utf-8")
    for changes, message in [
        ({"source": "other.txt"}, "other data: the training text"),
        ({"model__n_embd": 32}, "model.n_embd is 32 here and 16 in the checkpoint"),
        ({"optim__name": "adamw"}, "optim.name"),
    ]:
        with pytest.raises(GptError, match=message):
            train(resume=True, train__out_dir=run, **changes)
    assert {file.name: file.read_bytes() for file in run.iterdir()} == before


def test_a_bare_text_gets_a_minute_but_resuming_it_keeps_the_plan(run):
    shutil.copytree(run, "run")

    def settled(flags, folder):
        return find_starting_point(read_request(Path("my.txt"), flags), Path(folder)).choices.values

    assert settled({}, "new")["train.time"] == 60
    assert "train.time" not in settled({"train.steps": 5}, "new")
    assert settled({}, "run")["train.steps"] == 120 and "train.time" not in settled({}, "run")
    with pytest.raises(GptError, match="budget of the whole run"):
        settled({"train.time": 1e-6}, "run")


def test_a_resumed_run_gets_what_is_left_of_the_budget(run):
    shutil.copytree(run, "run")
    request = read_request(Path("run/config.yaml"), {"train.time": 10_000}, resume=True)
    start = find_starting_point(request, Path("run").resolve())
    start = replace(start, progress=start.progress.changed(seconds=7000))
    budget = make_plan(start, start.read_text(), CPU, Ranks(), Clock()).budget
    assert 2990 < budget.deadline < 3000
