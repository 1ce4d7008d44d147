"""A run shows what it has read, and a dry run stops there."""

from pathlib import Path

import gpt_cli
from tests.samples import TINY, flags, gpt, prose


def test_a_dry_run_announces_what_the_real_run_does_and_writes_nothing(text_file):
    said = gpt("train", text_file, "--dry-run", *flags()).stderr
    assert not list(Path().iterdir())
    assert said == gpt("train", text_file, *flags()).stderr
    assert repr(prose().split("\n")[0][:72]) in said


def test_a_dry_run_reads_stdin_and_cannot_resume():
    assert "first lines" in gpt("train", "-", "--dry-run", input=prose()).stderr
    assert "cannot be combined" in gpt("train", "a.txt", "--dry-run", "--resume", code=1).stderr
    assert not list(Path().iterdir())


def test_items_are_shown_escaped_and_cut_with_their_categories(capsys):
    rows = ['"two\nlines",a', "\x1b[2Jwiped,b", "x" * 100 + ",a", "fourth,b"]
    Path("t.csv").write_text("text,kind\n" + "\n".join(rows))
    settings = {"data.column": "text", "data.by": "kind", "data.val_fraction": 0}
    gpt_cli.api.dry_run("t.csv", TINY | settings)
    shown = capsys.readouterr().err.splitlines()[-3:]
    assert shown == [r"  [a] 'two\nlines'", r"  [b] '\x1b[2Jwiped'", f"  [a] '{'x' * 72}'..."]
