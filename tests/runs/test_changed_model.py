"""`model.save` keeps weights that were changed in Python."""

from pathlib import Path

import pytest
import torch

import gpt_cli
from gpt_cli import GptError
from tests.samples import FIXTURES, gpt_in_process


@pytest.mark.parametrize("is_old", [False, True])
def test_changed_weights_come_back_without_the_old_loss(run, is_old, capsys):
    model = gpt_cli.load(FIXTURES / "format-2/packed" if is_old else run)
    ids = torch.arange(8)[None]
    before = model.module(ids)
    model.module(ids).square().mean().backward()
    torch.optim.SGD(model.module.parameters(), lr=0.1).step()
    again = gpt_cli.load(model.save("tuned"))
    assert torch.equal(again.module(ids), model.module(ids))
    assert not torch.allclose(again.module(ids), before)
    assert again.progress.val_loss is None and not capsys.readouterr().err


def test_commands_open_the_saved_model_and_find_its_text(run, train):
    model = gpt_cli.load(run)
    assert gpt_cli.load(model.save("copy")).evaluate().loss == model.evaluate().loss
    assert "copy" in gpt_in_process("info", "copy").stdout
    assert gpt_cli.load(train(train__init_from="copy", train__steps=1)).header.provenance.base


def test_saving_never_overwrites_and_refuses_other_layers(run):
    model = gpt_cli.load(run)
    with pytest.raises(GptError, match="already holds files"):
        model.save(run)
    hook = model.module.register_forward_hook(lambda module, inputs, logits: 9 * logits)
    with hook, pytest.raises(GptError, match="would not compute what this one does"):
        model.save("out")
    model.module.extra = torch.nn.Linear(2, 2)
    with pytest.raises(GptError, match=r"(?s)Only weights.*extra\.weight"):
        model.save("out")
    assert not Path("out").exists()
