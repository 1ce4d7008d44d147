"""The edits of docs/change-the-model.md work, and a faulty edit never passes silently."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import gpt_cli
from gpt_cli import GptError
from gpt_cli.model.block import Block
from gpt_cli.model.feed_forward import FeedForward
from gpt_cli.runs import weights
from tests.samples import ROOT, metrics, start

PAGE = (ROOT / "docs" / "change-the-model.md").read_text("utf-8")
DIFFS = re.findall(r"(?s)```diff\n--- (\S+)\n(.*?)```", PAGE)
NAMES = ["gate", "sequential", "parameter list", "tied head", "convolution", "optimiser"]


def apply(file, diff):
    shutil.copytree(ROOT / "gpt_cli", "gpt_cli")
    source = Path(file).read_text("utf-8")
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    Path(file).write_text(source, "utf-8")


@pytest.mark.parametrize(("name", "edit"), [*zip(NAMES, DIFFS, strict=True)], ids=NAMES)
def test_a_documented_edit_just_works(name, edit, text_file):
    apply(*edit)
    with start(text_file, name, program=["-m", "tests.edited_job"], package=".") as job:
        _, said = job.communicate(timeout=300)
    assert job.returncode == 0, said
    assert ("without using the cache" in said) == (name == "convolution")
    assert "failed" not in said


@pytest.fixture
def add_to_feed_forward(monkeypatch):
    def add(make_layer, use):
        build, forward = FeedForward.__init__, FeedForward.forward

        def edited(self, config):
            build(self, config)
            self.extra = make_layer()

        monkeypatch.setattr(FeedForward, "__init__", edited)
        monkeypatch.setattr(FeedForward, "forward", lambda self, x: forward(self, use(self, x)))

    return add


@pytest.mark.parametrize("optimiser", ["muon", "adamw"])
def test_a_gate_that_starts_at_zero_opens(train, monkeypatch, add_to_feed_forward, optimiser):
    add_to_feed_forward(lambda: nn.Parameter(torch.zeros(())), lambda self, x: x)
    forward = FeedForward.forward
    monkeypatch.setattr(FeedForward, "forward", lambda self, x: self.extra * forward(self, x))
    model = gpt_cli.load(train(optim__name=optimiser, train__steps=30)).module
    assert all(block.feed_forward.extra.abs() > 0.005 for block in model.blocks)


@pytest.mark.parametrize("steps", [3, 10**6])
def test_a_model_that_sees_the_future_is_stopped(train, add_to_feed_forward, steps):
    add_to_feed_forward(
        lambda: nn.Conv1d(16, 16, 3, padding="same"), lambda self, x: self.extra(x.mT).mT
    )
    with pytest.raises(GptError, match=f"step {min(steps, 20)}: the model can see the future"):
        train(train__steps=steps, train__eval_interval=steps, train__out_dir="run")
    assert not Path("run/best.safetensors").exists()


def test_an_unused_weight_is_named(train, add_to_feed_forward, capsys):
    add_to_feed_forward(lambda: nn.Parameter(torch.ones(3)), lambda self, x: x)
    train()
    assert "does not depend on blocks.0.feed_forward.extra" in capsys.readouterr().err


def test_a_checkpoint_that_does_not_fit_names_the_tensors(
    train, run, monkeypatch, add_to_feed_forward
):
    add_to_feed_forward(lambda: nn.Linear(16, 16), lambda self, x: self.extra(x))
    with pytest.raises(
        GptError, match=r"(?s)not fit the code.*lacks: blocks\.0\.feed_forward\.ext"
    ):
        gpt_cli.load(run)
    edited = train(model__preset="classic")
    with pytest.raises(GptError, match=r"cannot represent.*extra"):
        gpt_cli.export(edited, "hf", "out")
    monkeypatch.undo()
    with pytest.raises(GptError, match=r"no place for: blocks\.0\.feed_forward\.extra"):
        gpt_cli.load(edited)


def test_an_edit_without_new_weights_is_noticed(classic_run, train, monkeypatch, capsys):
    before = train(train__steps=1)
    monkeypatch.setattr(weights, "model_source_hash", lambda: "edited")
    gpt_cli.load(classic_run)
    assert "different results" not in capsys.readouterr().err
    forward = Block.forward
    monkeypatch.setattr(Block, "forward", lambda self, x, cache: x + forward(self, -x, cache))
    gpt_cli.load(classic_run)
    assert "now gives different results" in capsys.readouterr().err
    with pytest.raises(GptError, match=r"cannot represent.*logits"):
        gpt_cli.export(classic_run, "hf", "out")
    after = train(train__steps=1)
    assert [list(group.settings) for group in gpt_cli.compare([before, after])] == [
        ["model.code"]
    ] * 2


@pytest.mark.parametrize("name", ["", "blocks.1", "blocks.0.attention.core.softmax", "head"])
def test_hooks_fire_during_sampling(run, name):
    model, called = gpt_cli.load(run, "cpu"), []
    expected = model.generate("The", length=50, seed=0)
    layer = model.module.get_submodule(name)
    layer.register_forward_hook(lambda module, *_: called.append(module))
    assert model.generate("The", length=50, seed=0) == expected
    assert len(called) >= 50 and set(called) == {layer}


@pytest.mark.parametrize(("fixture", "name"), [("classic_run", "head"), ("run", "")])
def test_a_hook_can_steer_sampling(request, fixture, name):
    """In the modern model the mixer comes after the head, so the whole module is hooked."""
    model = gpt_cli.load(request.getfixturevalue(fixture), "cpu")
    boost = 99 * (torch.arange(len(model.vocabulary)) == model.encode("z")[0])
    model.module.get_submodule(name).register_forward_hook(lambda _, __, logits: logits + boost)
    assert model.generate(length=5, num_samples=2) == ["zzzzz"] * 2


def test_hooked_layers_are_evaluated_without_dropout(train):
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        run = train(model__dropout=0.5, train__steps=25)
    assert gpt_cli.load(run).evaluate().loss == pytest.approx(metrics(run)[-1]["val_loss"])
