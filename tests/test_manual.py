"""The docs, the shipped configs and the built package do what they promise."""

import itertools
import math
import re
import runpy
import shlex
import statistics
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest
import torch
import typer

import gpt_cli
from gpt_cli.cli.app import app
from gpt_cli.planning.request import read_request
from tests import forked
from tests.samples import ROOT, TINY, flags, gpt, gpt_in_process, invented_names, metrics, prose

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CONFIGS = sorted(ROOT.glob("configs/*.yaml"))


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"))


@pytest.fixture
def readers_files():
    # Plain prose() has so few words that any fluent sample copies it, and fails --new-only.
    names = itertools.cycle(invented_names())
    varied = re.sub(" ", lambda _: f" {next(names)} ", prose(200))
    Path("my.txt").write_text(varied, encoding="utf-8")
    Path("small.txt").write_text(prose(100, seed=1), encoding="utf-8")
    Path("names.txt").write_text("\n".join(invented_names()))
    songs = [f'Song {n},{["blues", "waltz"][n % 2]},"{prose(2, n)}"\n' for n in range(60)]
    Path("songs.csv").write_text("title,style,lyrics\n" + "".join(songs), encoding="utf-8")


@pytest.mark.usefixtures("readers_files", "step_clock")
@pytest.mark.parametrize("page", ["README.md", "docs/walkthroughs.md", "docs/experiments.md"])
@pytest.mark.posix
def test_the_documented_commands_run_at_small_size(page):
    script = """set -e
    gpt() { printf '%q ' gpt "$@"; echo; }
    tensorboard() { echo tensorboard "$@"; }
    """
    script += "".join(blocks(page, "sh"))
    commands = subprocess.check_output(["bash", "-c", script], text=True).splitlines()
    assert len(commands) >= 4
    for program, *words in map(shlex.split, commands):
        if program == "tensorboard":
            assert Path(words[-1]).is_dir()
        elif "--more" in words:
            gpt_in_process(*words[:-1], "1s")
        elif words[0] == "serve":  # it would never end, and has tests of its own
            assert all(Path(word).is_dir() for word in words[1:])
        elif words[0] == "sweep":
            small = ["model.ngram_entries=4096", "train.sample_length=0", "train.batch_size=2"]
            small += ["model.n_embd=16", "model.n_head=2"]
            small = [
                each for each in small if f"--grid {each.split('=')[0]}=" not in " ".join(words)
            ]
            with forked.sweep_workers():
                brief = ["--steps=2", "--seeds=1", "--jobs=1"]
                gpt_in_process(*words, *brief, *(f"--set={setting}" for setting in small))
        elif words[0] == "train":
            gpt_in_process(*words, *flags({"model.n_layer": 1}))
        elif words[0] != "export":  # An export is slow, and has tests of its own.
            gpt_in_process(*words)


@pytest.mark.usefixtures("readers_files")
@pytest.mark.parametrize("page", ["python.md", "tour.md"])
def test_the_documented_python_runs(page, capsys, monkeypatch):
    train = gpt_cli.train
    monkeypatch.setattr(gpt_cli, "train", lambda source, overrides: train(source, overrides | TINY))
    exec("".join(blocks(f"docs/{page}", "python")), {})
    assert re.search("(?m)^The ", capsys.readouterr().out)


@pytest.mark.usefixtures("known_speed")
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_shipped_config_trains(config, text_file):
    brief = {"train.steps": 2, "train.batch_size": 2, "train.sample_length": 0}
    brief |= {"model.n_layer": 1} if config.stem == "lecture" else {}  # Its six take seconds.
    run = gpt_cli.train(config, brief | {"data.path": text_file, "train.device": "cpu"})
    assert metrics(run)[-1]["step"] == 2
    assert f"`{config.stem}`" in (ROOT / "docs" / "commands.md").read_text("utf-8")


def test_the_config_reference_is_current():
    reference = runpy.run_path(ROOT / "docs" / "write_config_reference.py")["reference"]
    assert (ROOT / "docs" / "config.md").read_text("utf-8") == reference(), "run `make docs`"


def test_every_option_has_help_and_is_in_the_docs():
    documented = (ROOT / "docs" / "commands.md").read_text("utf-8")
    for command in typer.main.get_command(app).commands.values():
        assert command.help
        for parameter in command.params:
            assert parameter.help
            assert all(flag in documented for flag in parameter.opts if flag.startswith("-"))


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), name
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
                anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
                assert anchor in anchors, page.name


def test_a_built_wheel_works_outside_the_checkout():
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall("site")
    with Path("site/gpt_cli/shipped_configs/quickstart.yaml").open("a") as file:
        file.write("# from the wheel\n")
    gpt("init", package="site")
    assert Path("config.yaml").read_text().endswith("# from the wheel\n")
    assert "already exists" in gpt("init", code=1).stderr
    summary = gpt("train", "config.yaml", *flags(), package="site").stdout
    (command,) = re.findall(r"(?m)^  gpt (.*)", summary)
    assert len(gpt(*command.split(), package="site").stdout) == 501


def test_the_bigram_model_sees_one_character_and_learns_what_counting_pairs_gives(text_file):
    settings = {"data.path": text_file, "train.batch_size": 2, "train.sample_length": 0}
    model = gpt_cli.load(gpt_cli.train(ROOT / "configs/bigram.yaml", settings))
    logits = model.module(torch.tensor([model.encode("cat. c")]))[0]
    torch.testing.assert_close(logits[0], logits[-1])  # Neither context nor position matters.

    train, val = (model.decode(side.ids) for side in (model.corpus.train, model.corpus.val))
    pairs, firsts = Counter(itertools.pairwise(train)), Counter(train[:-1])
    losses = [-math.log(pairs[pair] / firsts[pair[0]]) for pair in itertools.pairwise(val)]
    assert model.evaluate().loss == pytest.approx(statistics.mean(losses), abs=0.01)


def test_the_lecture_config_has_the_settings_of_the_lecture():
    settings = read_request(ROOT / "configs/lecture.yaml", {}).file
    stated = [value for key, value in settings.items() if not key.startswith("data.")]
    assert stated == ["classic", 6, 6, 384, 256, 0.2, "adamw", 3e-4, 5000, 64]
