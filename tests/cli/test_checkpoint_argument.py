"""Commands take their checkpoint in either of two ways."""

from pathlib import Path

import pytest

from tests.samples import gpt, invented_names


def test_the_checkpoint_is_the_first_argument_or_an_option(run, text_file):
    scores = {
        gpt("eval", *words, "--json").stdout
        for words in ([run, text_file], ["--ckpt", run, text_file])
    }
    assert len(scores) == 1
    assert "CKPT" in gpt("sample", code=2).stderr


@pytest.fixture
def words():
    Path("words.txt").write_text(" ".join(invented_names(400) * 2 + invented_names(3000, seed=1)))
    return "words.txt"
