"""With data.val_fraction 0, a run trains on everything and keeps its last weights."""

import pytest

import gpt_cli
from gpt_cli import GptError
from tests.samples import TINY, metrics, prose


@pytest.mark.parametrize("by", [None, "file"])
def test_all_of_the_text_trains_and_the_last_weights_are_kept(train, by, capsys):
    run = train(data__val_fraction=0, data__by=by, train__eval_interval=5)
    model = gpt_cli.load(run)
    assert model.decode(model.corpus.train.ids) == prose()
    assert model.progress.step == 12 and not any("val_loss" in row for row in metrics(run))
    gpt_cli.train(run, resume=True)
    assert "is finished" in capsys.readouterr().err
    assert gpt_cli.load(gpt_cli.train(run, {"train.steps": 14}, resume=True)).progress.step == 14


def test_what_needs_a_validation_loss_says_why_there_is_none(train, names_file, capsys):
    run = train(names_file, data__format="lines", data__val_fraction=0, train__steps=1)
    with pytest.raises(GptError, match="trained on all of its text"):
        gpt_cli.load(run).evaluate()
    with pytest.raises(GptError, match="no runs to compare"):
        gpt_cli.compare(run)
    assert "has no loss to compare" in capsys.readouterr().err
    with pytest.raises(GptError, match="cannot be 0"):
        gpt_cli.sweep(names_file, overrides=TINY | {"data.val_fraction": 0}, seeds=2, out="s")
    tuned = train(names_file, train__init_from=run, data__val_fraction=0, train__steps=1)
    assert gpt_cli.load(tuned).evaluate("bada").characters == 5
