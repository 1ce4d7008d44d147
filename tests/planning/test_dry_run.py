"""A run shows what it has read, and a dry run stops there."""

import shutil
from pathlib import Path

import pytest

import gpt_cli
from tests.loopback import static_site
from tests.samples import flags, gpt, gpt_in_process, prose


def test_a_dry_run_announces_what_the_real_run_does_and_writes_nothing(text_file):
    said = gpt("train", text_file, "--dry-run", *flags()).stderr
    assert not list(Path().iterdir())
    assert said == gpt("train", text_file, *flags()).stderr
    assert repr(prose().split("\n")[0][:72]) in said


def test_a_dry_run_reads_stdin():
    assert "first lines" in gpt_in_process("train", "-", "--dry-run", input=prose()).stderr
    assert not list(Path().iterdir())


def test_a_dry_run_does_not_keep_its_download(text_file):
    command = "train", "data/new.txt", "--dry-run"
    with static_site(text_file.parent) as site:
        said = gpt_in_process(*command, *flags({"data.url": site.url + text_file.name})).stderr
        with pytest.raises(gpt_cli.GptError, match=r"put it at .*data.new\.txt"):
            gpt_in_process(*command, *flags({"data.url": f"{site.url}absent.txt"}))
    assert repr(prose().split("\n")[0][:72]) in said
    assert not list(Path().iterdir())


@pytest.mark.usefixtures("known_speed")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--resume", "This run is finished"),
        ("--resume --steps 130", "Resuming from step 120"),
        ("--more 1m", "These settings fit 60 s more"),
    ],
)
def test_a_dry_run_shows_how_a_run_would_go_on_and_leaves_it_alone(run, options, expected):
    shutil.copytree(run, "run")
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    assert expected in gpt_in_process("train", "run", "--dry-run", *options.split()).stderr
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


def test_a_dry_run_resumes_a_piped_text_from_its_copy():
    gpt_in_process("train", "-", *flags({"train.steps": 1}), input=prose())
    said = gpt_in_process("train", "-", "--resume", "--steps=2", "--dry-run").stderr
    assert "Resuming from step 1" in said and Path("runs/stdin/stdin.txt").exists()


def test_items_are_shown_escaped_and_cut_with_their_categories():
    rows = ['"two\nlines",a', "\x1b[2Jwiped,b", "x" * 100 + ",a", "fourth,b"]
    Path("t.csv").write_text("text,kind\n" + "\n".join(rows))
    settings = {"data.column": "text", "data.by": "kind", "data.val_fraction": 0}
    shown = gpt_in_process("train", "t.csv", "--dry-run", *flags(settings)).stderr.splitlines()[-3:]
    assert shown == [r"  [a] 'two\nlines'", r"  [b] '\x1b[2Jwiped'", f"  [a] '{'x' * 72}'..."]
