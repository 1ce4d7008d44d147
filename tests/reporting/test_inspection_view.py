"""The output of `gpt inspect` lines up in any script, with or without colour."""

import itertools
import re

import numpy as np
from wcwidth import wcswidth

from gpt_cli.inference.inspection import Candidate, Character, Inspection
from gpt_cli.reporting.inspection_view import render
from tests.samples import gpt


def test_colour_changes_none_of_the_text(run):
    plain = gpt("inspect", run, "--prompt", "The cat.\nA").stdout
    assert "The␣cat.↵\n" in plain and "Layer 2, head 2" in plain and "\x1b" not in plain
    coloured = gpt("inspect", run, "--prompt", "The cat.\nA", env={"FORCE_COLOR": "1"}).stdout
    assert coloured != plain == re.sub(r"\x1b\[[\d;]*m", "", coloured)


def test_wide_scripts_line_up_and_controls_are_shown():
    text = "紅樓 夢é\u0301\x1b[2J한글" * 4
    characters = [Character(c, 6.0 if c == "夢" else 0.1) for c in text]
    weights = np.full((1, len(text), len(text)), 1 / len(text), np.float32)
    candidates = [Candidate("夢", 0.75), Candidate("a", 0.25)]
    lines = list(
        render(Inspection(characters, candidates, [*text], [weights], None), 30, lambda t, _: t)
    )
    assert "\x1b" not in "".join(lines)
    rows = [(a, b) for a, b in itertools.pairwise(lines) if "夢" in a and set(b) <= {*" ▁█"} and b]
    assert len(rows) > 3 and all(wcswidth(a) == len(b) <= 30 for a, b in rows)
    assert rows[0][1].index("██") == wcswidth(rows[0][0].partition("夢")[0])
    bars = [wcswidth(line.partition("█")[0]) for line in lines if re.search(r"\.\d%  █", line)]
    assert len(bars) == 2 and bars[0] == bars[1]
