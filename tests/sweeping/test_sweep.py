"""A sweep checks all of its rows first, trains each run once, and goes on after a stop."""

import json
import os
import re
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.device import usable_cores
from gpt_cli.sweeping import sweep
from gpt_cli.sweeping.grid import rows_of
from tests import forked
from tests.samples import (
    TINY,
    assert_same_weights,
    flags,
    gpt_in_process,
    metrics,
    prose,
    start,
    wait_for_step,
)

FREE = {key: value for key, value in TINY.items() if key != "model.n_layer"}
GRID = {"model.n_layer": [0, 2], "optim.lr": [0.02, 1e30]}
LONG = {"train.steps": 150, "model.preset": "classic"}  # for a run that a test must catch midway
SETTINGS = FREE | {"train.steps": 6, "train.eval_interval": 2}


@pytest.fixture(scope="module", autouse=True)
def _fork_the_workers():
    with forked.sweep_workers():
        yield


@pytest.fixture
def during_first_run(monkeypatch):
    """Does something, once, when the first run of a sweep in `out` has taken ten steps."""

    def during_first_run(action):
        wait = sweep.wait

        def act_and_wait(running, **_):
            monkeypatch.setattr(sweep, "wait", wait)
            ((_, worker),) = running.values()
            wait_for_step(worker._process, "out/seed=1", 10)
            action(worker._process.pid)
            return wait(running, timeout=0)

        monkeypatch.setattr(sweep, "wait", act_and_wait)

    return during_first_run


@pytest.fixture(scope="module")
def swept(text_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return out, gpt_cli.sweep(text_file, GRID, SETTINGS, out=out, seeds=2, jobs=2)


def test_each_run_is_the_one_that_train_gives(swept, train):
    out, groups = swept
    assert {group.label for group in groups} == {"n_layer=0, lr=0.02", "n_layer=2, lr=0.02"}
    assert len(list(out.glob("*=*"))) == 8 and all(len(group.runs) == 2 for group in groups)
    alone = train(train__steps=6, train__eval_interval=2, train__seed=2)
    assert_same_weights(out / "n_layer=2_lr=0.02_seed=2", alone, tolerance=1e-3)
    assert gpt_cli.compare(out) == groups


def test_the_same_command_trains_nothing_twice(swept, text_file, capsys):
    out, groups = swept
    written = {file: file.stat().st_mtime_ns for file in out.glob("*/*")}
    assert gpt_cli.sweep(text_file, GRID, SETTINGS, out=out, seeds=2) == groups
    assert "diverged" in capsys.readouterr().err
    with pytest.raises(GptError, match=r"differs in train\.steps"):
        gpt_cli.sweep(text_file, GRID, SETTINGS | {"train.steps": 7}, out=out)
    Path("other.txt").write_text(prose(seed=1), encoding="utf-8")
    with pytest.raises(GptError, match="differs in the text"):
        gpt_cli.sweep("other.txt", GRID, SETTINGS, out=out)
    assert written == {file: file.stat().st_mtime_ns for file in out.glob("*/*")}


@pytest.mark.posix
def test_a_stopped_sweep_goes_on(train, during_first_run):
    words = ["sweep", "-", *flags(LONG), "--seeds=2", "--out=out", "--json"]
    words += ["--x=steps", "--plot=loss.svg"]
    during_first_run(lambda _: signal.raise_signal(signal.SIGINT))
    assert "same command" in gpt_in_process(*words, input=prose(), code=130).stderr
    assert metrics("out/seed=1")[-1]["step"] < LONG["train.steps"]
    assert len(json.loads(gpt_in_process(*words).stdout)["runs"]) == 2
    assert "Training steps" in Path("loss.svg").read_text("utf-8")
    assert "Resuming from step" in Path("out/seed=1/train.log").read_text()
    assert_same_weights("out/seed=1", train(**LONG), tolerance=1e-3)


def test_under_a_budget_the_seeds_of_a_row_train_one_model(text_file):
    budget = {"train.time": "1.5s", "train.sample_length": 0, "model.ngram_entries": 4096}
    budget |= {"model.n_embd": 16}
    (group,) = gpt_cli.sweep(text_file, {}, budget, out="out", seeds=3)
    one, *others = (gpt_cli.load(run).config.settings() for run in group.runs)
    for seed, other in enumerate(others, 2):
        assert other == one | {"train.seed": seed, "train.time": None}
    for name in ("projector_config.pbtxt", "embeddings.bytes", "characters.tsv"):
        assert not list(Path("out").glob(f"*/{name}"))

    shutil.rmtree("out/seed=1")
    moved = shutil.copy(text_file, "moved.txt")
    (again,) = gpt_cli.sweep(moved, {}, budget, out="out", seeds=4)
    assert len(again.runs) == 4 and again.label == "all seeds"


@pytest.mark.posix
def test_a_dead_worker_fails_its_run_and_the_seeds_that_follow_it(
    text_file, during_first_run, capsys
):
    run_sweep = partial(gpt_cli.sweep, text_file, {}, TINY | LONG | {"train.time": "1m"}, out="out")
    during_first_run(lambda pid: os.kill(pid, signal.SIGKILL))
    with pytest.raises(GptError, match="2 of 2 runs failed"):
        run_sweep(seeds=2)
    said = capsys.readouterr().err
    assert "Its process died" in said and "first run, which failed" in said
    if usable_cores() > 1:
        with pytest.raises(GptError, match="began with jobs 1"):
            run_sweep(seeds=2, jobs=2)
    assert len(run_sweep(seeds=2)[0].runs) == 2


@pytest.mark.posix
def test_workers_do_not_rerun_a_script_and_save_their_runs_when_it_dies(text_file):
    arguments = f"{str(text_file)!r}, {{}}, {TINY | {'train.steps': 10**6}}, out='out', seeds=2"
    Path("script.py").write_text(f"import gpt_cli\nprint('ran')\ngpt_cli.sweep({arguments})")
    with start("-u", "script.py", command=[sys.executable]) as process:
        wait_for_step(process, "out/seed=1", 10)
        process.kill()
        # The workers share the script's stderr, so this returns only when they have all exited.
        printed, said = process.communicate(timeout=60)
    assert printed == "ran\n" and len(said.splitlines()) == 1
    assert gpt_cli.load("out/seed=1/last.safetensors").progress.step >= 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--grid model.dropout=0,2", "model.dropout should be less than 1"),
        ("--grid n_layer=1,2", "Did you mean model.n_layer"),
        ("--grid model.positions=rope,alibi --set model.n_head=16", "positions=rope: "),
        ("--grid optim.name=muon,lion", "name=lion: optim.name should be one of"),
        ("--grid data.val_path=null,absent.txt", "absent.txt"),
        ("--grid optim.lr=1e-3,0.001", "the same settings"),
        ("--grid optim.lr=0.1,,0.2", "none left empty"),
        ("--grid optim.lr=0.1 --grid optim.lr=0.2", "twice"),
        ("--grid train.steps=1,2", "also set outside"),
        ("--seeds 5000", "limit is 1,000"),
        ("--seeds 2 --plot out.txt", ".png"),
        ("", "nothing to vary"),
    ],
)
def test_every_row_is_checked_before_the_first_starts(text_file, arguments, message):
    with pytest.raises(GptError, match=re.escape(message)):
        gpt_in_process("sweep", text_file, *flags(), *arguments.split(), "--out", "out")
    assert not Path("out").exists()


def test_rows_build_on_each_other_and_have_safe_names():
    then = [{"model.n_layer": 1, "model.n_head": 1}, {"optim.name": "sgd"}]
    rows = rows_of([Path("a.txt")], {}, {"data.separator": ["../x", "..\\x"]}, then, 1)
    assert len({row.name for row in rows}) == 6 and all(
        row.folder(Path(), 1).parent == Path() for row in rows
    )
    assert [rows[-1].request.asked(key) for key in ("model.n_head", "optim.name")] == [1, "sgd"]
    assert rows[0].request.asked("model.n_head") is None
