"""A fine-tuned model starts from all that its base knows."""

import math
from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli import GptError
from tests.samples import metrics, prose


@pytest.mark.parametrize("which", ["run", "classic_run"])
def test_a_grown_model_gives_the_old_characters_the_same_logits(which, request, capsys):
    base = gpt_cli.load(request.getfixturevalue(which), "cpu")
    Path("new.txt").write_text("The 1st ßcat. " * 40, encoding="utf-8")
    grown = gpt_cli.load(
        gpt_cli.train("new.txt", {"train.init_from": base.path, "train.steps": 0}), "cpu"
    )
    assert "2 new characters: '1' (U+0031), 'ß' (U+00DF)" in capsys.readouterr().err
    assert grown.vocabulary.characters == base.vocabulary.characters + "1ß"
    ids = torch.tensor([base.encode("A naïve dog gr")])
    logits = []
    for model in (base.module, grown.module):
        for table in (
            model.lookups.tables.values()
        ):  # The counts are of different texts, so they are left out.
            table.entries.zero_()
        model.head.register_forward_hook(lambda _, __, output: logits.append(output))
        model(ids)
    torch.testing.assert_close(logits[1][..., :-2], logits[0])
    assert grown.config.optim.lr < base.config.optim.lr


def test_fine_tuning_starts_ahead_and_resumes_without_its_base(run, train):
    Path("new.txt").write_text(prose(200, seed=3) + "ß", encoding="utf-8")
    base = Path("base.safetensors")
    base.write_bytes((run / "best.safetensors").read_bytes())
    tuned = train("new.txt", train__init_from=base)
    assert metrics(tuned)[-1]["val_loss"] < metrics(train("new.txt"))[-1]["val_loss"] - 0.1
    with pytest.raises(GptError, match="n_layer is 3 here and 2"):
        train("new.txt", train__init_from=base, model__n_layer=3)
    base.unlink()
    gpt_cli.train(tuned / "config.yaml", {"train.steps": 15}, resume=True)
    assert metrics(tuned)[-1]["step"] == 15 and math.isfinite(gpt_cli.load(tuned).evaluate().loss)


def test_fine_tuning_keeps_a_lists_format(names_run, names_file):
    run = gpt_cli.train(names_file, {"train.init_from": names_run, "train.steps": 1})
    assert gpt_cli.load(run).config.data.format == "lines"
